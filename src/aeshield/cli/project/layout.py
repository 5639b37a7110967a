"""What a project is made of. The wheel's build reads this file too, so it imports nothing of ours."""

from pathlib import Path

CODE = ("src", "stages", "own")

# What `aeshield init` copies from the repository's root, by what an upgrade does with a file that the user has edited.
REPLACED = ("dvc.yaml", "stages")  # as is src/aeshield; the user's version is kept aside
LEFT = ("params.yaml", "presets", "own/README.md")  # the new version is put beside it
MERGED = (".gitignore", ".gitattributes", ".dvcignore")  # the missing lines are added
TEMPLATE = (*REPLACED, *LEFT, *MERGED)

RESULTS = ("metrics", "plots")  # DVC deletes its outputs there, and so all of `plots`, before it runs the report

PACKAGE = Path(__file__).resolve().parents[2]
TEMPLATE_FOLDER = "template"  # inside the package, in a wheel only


def name_in_wheel(path: str) -> str:
    """DVC hashes the installed package, and would take a `dvc.yaml` or a `.dvcignore` there for the project's own."""
    return f"{TEMPLATE_FOLDER}/{path}.in" if path in ("dvc.yaml", *MERGED) else f"{TEMPLATE_FOLDER}/{path}"
