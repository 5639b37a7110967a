"""The files of a project, as the installed package has them: from a wheel, or from the checkout around it."""

from pathlib import Path

from aeshield.cli.project.layout import PACKAGE, TEMPLATE, TEMPLATE_FOLDER, name_in_wheel

OWN_STAGES = ".aeshield/dvc.yaml"

# Two stages, because DVC will not run one whose dependency is missing, as the link is in a clone. The paths pass
# through the link and do not end at it, because DVC fails on one that ends at a dangling link. Without `persist`,
# DVC would delete these outputs before each run.
_OWN_STAGES = b"""\
# Written by `aeshield init`. These stages keep src/aeshield, stages/ and dvc.yaml those of the installed aeshield.
stages:
  locate:
    wdir: ..
    cmd: python -m stages.tools.upgrade
    outs:
      - .aeshield/site/aeshield/cli/project/installed.txt: {cache: false, persist: true}

  upgrade:
    wdir: ..
    cmd: python -m stages.tools.upgrade
    deps: [.aeshield/site/aeshield]
    outs:
      - src/aeshield: {cache: false, persist: true}
      - stages: {cache: false, persist: true}
"""


def source_of(path: str) -> Path:
    in_wheel = (PACKAGE / TEMPLATE_FOLDER).is_dir()
    return PACKAGE / name_in_wheel(path) if in_wheel else PACKAGE.parents[1] / path


def read_template() -> dict[str, bytes]:
    """Give each file's content by its path in a project."""
    files = {OWN_STAGES: _OWN_STAGES, ".aeshield/.gitignore": b"/site\n/python\n"}
    for name, source in {"src/aeshield": PACKAGE, **{path: source_of(path) for path in TEMPLATE}}.items():
        if not source.exists():
            raise FileNotFoundError(f"{source} is missing. Install aeshield again.")
        for file in (source, *sorted(source.rglob("*"))):
            inner = file.relative_to(source)
            if file.is_file() and "__pycache__" not in inner.parts and inner.parts[:1] != (TEMPLATE_FOLDER,):
                files[(name / inner).as_posix()] = file.read_bytes()
    return files
