"""Make `runs/<preset>/`: a copy of a project under a preset's parameters, which shares the project's cache."""

import os
import shutil
from pathlib import Path
from typing import Any

from dvc.repo import Repo
from ruamel.yaml import YAML

from aeshield.cli.project.files import remove
from aeshield.cli.project.layout import CODE
from aeshield.cli.project.page import install_page
from aeshield.cli.project.repository import init_dvc, locked_repo
from aeshield.params import overlay, read_yaml


def read_preset(folder: Path, name: str) -> Any:
    presets = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    if name not in presets:
        raise ValueError(f"There is no preset {name!r}. Choose from {', '.join(presets)}.")
    return read_yaml(presets[name]) or {}


def copy_project(root: Path, target: Path, *changes: Any) -> None:
    """Bring `target` up to date with the root's code, and give it the root's parameters with these changes."""
    params = read_yaml(root / "params.yaml")
    for change in changes:
        params = overlay(params, change)
    for folder in CODE:
        remove(target / folder)
        if (root / folder).exists():
            shutil.copytree(root / folder, target / folder)
    for file in ("dvc.yaml", ".dvcignore"):
        shutil.copy(root / file, target / file)
    YAML().dump(params, target / "params.yaml")


def prepare_preset(root: Path, name: str) -> Path:
    changes, target = read_preset(root / "presets", name), root / "runs" / name
    if not (target / ".dvc").exists():
        target.mkdir(parents=True, exist_ok=True)
        init_dvc(target, borrowing_from=root)
        install_page(target)
    with locked_repo(target) as repo:  # or this would swap the code under a run that is going on there
        copy_project(root, target, changes)
        _bring_inputs(root, target, repo)
    return target


def _bring_inputs(root: Path, target: Path, repo: Repo) -> None:
    """Link the user's own data, and copy the downloads that the root already has."""
    for dep in repo.index.deps:
        if Path(dep.def_path).parts[:1] == ("..",) and not dep.is_in_repo:
            raise ValueError(f"{dep.def_path} is outside the project, and a preset runs in a copy. Make it absolute.")
    outputs = {Path(out.fs_path): out for out in repo.index.outs}
    for path in {Path(dep.fs_path) for dep in repo.index.deps if dep.is_in_repo}:
        source = root / path.relative_to(target)
        if not source.exists():
            continue
        if path in outputs and outputs[path].persist:
            if source.is_dir() and not any(path.glob("*")):
                shutil.copytree(source, path, dirs_exist_ok=True)
        elif not path.exists() and not any(path.is_relative_to(out) or out.is_relative_to(path) for out in outputs):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(os.path.relpath(source, path.parent))  # so that a copied project reads its own
