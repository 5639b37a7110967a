"""Write a new project: the template's files, a git repository and DVC's settings."""

import shlex
import shutil
import subprocess
from pathlib import Path

from aeshield.pipeline import paths
from aeshield.pipeline.files import write_whole
from aeshield.pipeline.params.trees import read_yaml, under_preset
from aeshield.pipeline.project.comments import comments_of, dump
from aeshield.pipeline.project.layout import MERGED, read_template, source_of
from aeshield.pipeline.project.presets import find_preset
from aeshield.pipeline.project.repository import init_dvc, locked_repo
from aeshield.pipeline.project.upgrade import is_project, upgrade


def start_project(folder: Path, *, preset: str | None = None) -> None:
    """Start a project in `folder`. One that is already there is brought up to the installed package."""
    root = folder.resolve()
    if is_project(root):
        if preset:
            raise ValueError(f"{folder} is a project already, and --preset would replace its parameters.")
        with locked_repo(root):
            written = upgrade(root)
        print(f"{folder} is a project already, and now has this aeshield's pipeline. Files changed: {len(written)}.")
        return

    params = _params_under(preset) if preset else None
    _refuse_clashes(root)
    root.mkdir(parents=True, exist_ok=True)
    if new_repository := not (root / ".git").exists():
        _git(root, "init", "--initial-branch=main")
    if not (root / ".dvc").exists():
        init_dvc(root)
    with locked_repo(root):
        upgrade(root)
        if params:
            write_whole(root / paths.PARAMS, params)
    if new_repository:
        _commit(root, [*read_template(), paths.REQUIREMENTS.name, ".aeshield", ".dvc"])
    print(f"Wrote a project in {root}{'' if new_repository else ', for you to commit'}.")
    print(f"Its settings are in params.yaml. Run it with:\n\n    cd {shlex.quote(str(folder))} && dvc repro")


def _params_under(name: str) -> bytes:
    """Give the default parameters under a preset, with the comments of the file that they start from."""
    default, preset = source_of("params.yaml"), find_preset(source_of("presets"), name)
    changes = read_yaml(preset)
    commented = default if changes.get("inherit", True) else preset
    return dump(under_preset(read_yaml(default), changes), comments_of(commented.read_text(encoding="utf-8")))


def _refuse_clashes(root: Path) -> None:
    if not shutil.which("git"):
        raise FileNotFoundError("A project is a git repository, and git is not installed.")
    if root.is_file():
        raise ValueError(f"{root} is a file. Name a folder.")
    if root == source_of("dvc.yaml").parent:
        raise ValueError(f"{root} is aeshield's own repository, where `dvc repro` runs as it is.")
    for path, content in (read_template() | dict.fromkeys(map(str, paths.OUTPUTS))).items():
        file = root / path
        if path not in MERGED and file.exists() and not (file.is_file() and file.read_bytes() == content):
            raise ValueError(f"{file} is in the way of the project's own. Move it, or choose another folder.")


def _commit(root: Path, ours: list[str]) -> None:
    """Make the first commit, which `dvc exp` needs. The user's other files stay out of it."""
    fallback = {"user.name": "aeshield", "user.email": "aeshield@localhost"}
    known = {line.partition("=")[0] for line in _git(root, "config", "--list").splitlines()}
    identity = [word for key, value in fallback.items() if key not in known for word in ("-c", f"{key}={value}")]
    _git(root, "add", "--force", "--", *(path for path in ours if not (root / path).is_dir()))
    _git(root, "add", "--", *(path for path in ours if (root / path).is_dir()))
    _git(root, *identity, "commit", "--message=Start a study with aeshield")


def _git(root: Path, *arguments: str) -> str:
    answer = subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, errors="replace")
    if answer.returncode:
        raise OSError(f"git failed in {root}: {answer.stderr.strip() or answer.stdout.strip()}")
    return answer.stdout
