"""Write a new project: the template's files, a git repository and DVC's settings."""

import io
import shlex
import shutil
import subprocess
from pathlib import Path

from dvc.utils.collections import apply_diff
from ruamel.yaml import YAML

from aeshield.cli.project.files import write_whole
from aeshield.cli.project.layout import MERGED, RESULTS
from aeshield.cli.project.presets import read_preset
from aeshield.cli.project.repository import init_dvc, locked_repo
from aeshield.cli.project.template import OWN_STAGES, read_template, source_of
from aeshield.cli.project.upgrade import is_study, upgrade
from aeshield.params import overlay, read_yaml


def start_project(folder: Path, *, preset: str | None = None) -> None:
    """Start a project in `folder`. One that is already there is brought up to the installed package."""
    root = folder.resolve()
    if is_study(root):
        if preset:
            raise ValueError(f"{folder} is a project already, and --preset would replace its parameters.")
        with locked_repo(root):
            written = upgrade(root)
        print(f"{folder} is a project already, and now has this aeshield's code. Files changed: {len(written)}.")
        return

    params = _params_under(preset) if preset else None
    _refuse_clashes(root)
    root.mkdir(parents=True, exist_ok=True)
    if new_repository := not (root / ".git").exists():
        _git(root, "init", "--initial-branch=main")
    if not (root / ".dvc").exists():
        init_dvc(root)
    with locked_repo(root) as repo:
        upgrade(root)
        if params:
            write_whole(root / "params.yaml", params)
        repo.commit(OWN_STAGES, force=True)
    if new_repository:
        _commit(root, [*read_template(), ".aeshield", ".dvc"])
    print(f"Wrote a project in {root}{'' if new_repository else ', for you to commit'}.")
    print(f"Its settings are in params.yaml. Run it with:\n\n    cd {shlex.quote(str(folder))} && dvc repro")


def _params_under(preset: str) -> bytes:
    """Give the default parameters under a preset, with their comments."""
    yaml, default, text = YAML(), source_of("params.yaml"), io.BytesIO()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 1000
    yaml.representer.add_representer(type(None), lambda to, _: to.represent_scalar("tag:yaml.org,2002:null", "null"))
    document = yaml.load(default)
    apply_diff(overlay(read_yaml(default), read_preset(source_of("presets"), preset)), document)
    yaml.dump(document, text)
    return text.getvalue()


def _refuse_clashes(root: Path) -> None:
    if not shutil.which("git"):
        raise FileNotFoundError("A project is a git repository, and git is not installed.")
    if root.is_file():
        raise ValueError(f"{root} is a file. Name a folder.")
    if root == source_of("dvc.yaml").parent:
        raise ValueError(f"{root} is aeshield's own repository, where `dvc repro` runs as it is.")
    for path, content in (read_template() | dict.fromkeys(RESULTS)).items():
        file = root / path
        if path not in MERGED and file.exists() and not (file.is_file() and file.read_bytes() == content):
            raise ValueError(f"{file} is in the way of the project's own. Move it, or choose another folder.")


def _commit(root: Path, paths: list[str]) -> None:
    """Make the first commit, which `dvc exp` needs. The user's other files stay out of it."""
    fallback = {"user.name": "aeshield", "user.email": "aeshield@localhost"}
    known = {line.partition("=")[0] for line in _git(root, "config", "--list").splitlines()}
    identity = [word for key, value in fallback.items() if key not in known for word in ("-c", f"{key}={value}")]
    _git(root, "add", "--force", "--", *(path for path in paths if not (root / path).is_dir()))
    _git(root, "add", "--", *(path for path in paths if (root / path).is_dir()))
    _git(root, *identity, "commit", "--message=Start a study with aeshield")


def _git(root: Path, *arguments: str) -> str:
    answer = subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, errors="replace")
    if answer.returncode:
        raise OSError(f"git failed in {root}: {answer.stderr.strip() or answer.stdout.strip()}")
    return answer.stdout
