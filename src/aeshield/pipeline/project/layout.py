"""What a project is made of. The wheel's build reads this file too, so it imports nothing of ours."""

from pathlib import Path

CODE = ("src", "stages")  # what a copy of a project runs; only aeshield's own repository needs the first

# What `aeshield init` copies from the repository's root, by what an upgrade does with a file that the user has edited.
REPLACED = ("dvc.yaml", "stages")  # the user's version is kept aside
LEFT = ("params.yaml", "presets", "own/README.md", "own/qcnn.py")  # the new version is put beside it
MERGED = (".gitignore", ".gitattributes", ".dvcignore")  # the missing lines are added
TEMPLATE = (*REPLACED, *LEFT, *MERGED)

_PACKAGE = Path(__file__).resolve().parents[2]
_IN_WHEEL = "template"


def name_in_wheel(path: str) -> str:
    """In an environment inside a project, DVC would take a `dvc.yaml` or a `.dvcignore` for the project's own."""
    return f"{_IN_WHEEL}/{path}.in" if path in ("dvc.yaml", *MERGED) else f"{_IN_WHEEL}/{path}"


def source_of(path: str) -> Path:
    """Find a part of the template: in the installed wheel, or in the checkout around the package."""
    return _PACKAGE / name_in_wheel(path) if (_PACKAGE / _IN_WHEEL).is_dir() else _PACKAGE.parents[1] / path


def read_template() -> dict[str, bytes]:
    """Give each file's content by its path in a project."""
    files = {}
    for name in TEMPLATE:
        if not (source := source_of(name)).exists():
            raise FileNotFoundError(f"{source} is missing. Install aeshield again.")
        for file in (source, *sorted(source.rglob("*"))):
            if file.is_file() and "__pycache__" not in file.parts:
                files[(name / file.relative_to(source)).as_posix()] = file.read_bytes()
    return files
