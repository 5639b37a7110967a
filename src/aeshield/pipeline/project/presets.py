"""Make `runs/<preset>/`: a copy of a project under a preset's parameters, which shares the project's cache."""

import os
import shutil
from pathlib import Path
from typing import Any

from dvc.repo import Repo

from aeshield.pipeline import paths
from aeshield.pipeline.files import files_through_links, replace_files
from aeshield.pipeline.params.reading import refuse_first_form
from aeshield.pipeline.params.trees import read_yaml, under_preset
from aeshield.pipeline.project.comments import dump
from aeshield.pipeline.project.layout import CODE
from aeshield.pipeline.project.repository import init_dvc, install_page, locked_repo

_EACH_ITS_OWN = ("runs", "report", "dvc_plots", "dvc.lock")  # beside the pipeline's outputs


def find_preset(folder: Path, name: str) -> Path:
    presets = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    if name not in presets:
        raise ValueError(f"There is no preset {name!r}. Choose from {', '.join(presets)}.")
    return presets[name]


def copy_project(root: Path, target: Path, *changes: Any) -> None:
    """Bring `target` up to date with the root's code, and give it the root's parameters with these changes."""
    params = read_yaml(root / paths.PARAMS)
    refuse_first_form(params)
    for change in changes:
        params = under_preset(params, change)
    code = [file for folder in CODE if (root / folder).is_dir() for file in files_through_links(root / folder)]
    files = {
        file.relative_to(root).as_posix(): file.read_bytes() for file in (*code, root / "dvc.yaml", root / ".dvcignore")
    }
    replace_files(target, files | {paths.PARAMS.name: dump(params, {})})


def prepare_preset(root: Path, name: str) -> Path:
    changes, target = read_yaml(find_preset(root / "presets", name)) or {}, root / "runs" / name
    if not any(target.glob("*")):
        target.mkdir(parents=True, exist_ok=True)
        init_dvc(target, borrowing_from=root)
        install_page(target)
    elif (target / ".git").exists() or not (target / ".dvc").exists():
        raise ValueError(f"{target} is in the way of the preset's run, and no run made it. Move it.")
    with locked_repo(target) as repo:  # or this would swap the code under a run that is going on there
        copy_project(root, target, changes)
        _bring_inputs(root, target, repo)
    return target


def _bring_inputs(root: Path, target: Path, repo: Repo) -> None:
    """Link the user's own data, code and weights, and copy the downloads that the root already has."""
    for dep in repo.index.deps:
        if Path(dep.def_path).parts[:1] == ("..",) and not dep.is_in_repo:
            raise ValueError(f"{dep.def_path} is outside the project, and a preset runs in a copy. Make it absolute.")
    outputs = {Path(out.fs_path).relative_to(target) for out in repo.index.outs if out.is_in_repo}
    for path in outputs:
        if path.parent == paths.RAW and (root / path).is_dir() and not any((target / path).glob("*")):
            shutil.copytree(root / path, target / path, dirs_exist_ok=True)
    made = read_yaml(root / "dvc.lock")["stages"].values() if (root / "dvc.lock").exists() else []
    outputs |= {*paths.OUTPUTS, *map(Path, _EACH_ITS_OWN)}
    outputs |= {Path(out["path"]) for stage in made for out in stage.get("outs", ())}

    def link(folder: Path) -> None:
        for source in (root / folder).glob("[!.]*"):
            if (path := source.relative_to(root)) in outputs or path.suffix == ".dvc":
                continue
            if any(output.is_relative_to(path) for output in outputs):
                link(path)
            elif not os.path.lexists(place := target / path):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(os.path.relpath(source, place.parent))  # so that a copied project reads its own

    link(Path())
