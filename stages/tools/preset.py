"""Make `runs/<preset>/`: a copy of the pipeline under a preset's parameters, which shares the root's cache."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from aeshield.params import read_yaml
from stages.common import paths
from stages.tools.page import install_page


def overlay(base: Any, changes: Any) -> Any:
    """Merge mappings key by key. A null removes its key, and any other value replaces the old one."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    merged = base | {key: overlay(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in merged.items() if changes.get(key, True) is not None}


def copy_project(root: Path, target: Path, *changes: Any) -> None:
    """Bring `target` up to date with the root's code, and give it the root's parameters with these changes."""
    params = read_yaml(root / paths.PARAMS)
    for change in changes:
        params = overlay(params, change)
    for folder in ("src", "stages"):
        shutil.rmtree(target / folder, ignore_errors=True)
        shutil.copytree(root / folder, target / folder)
    for file in ("dvc.yaml", ".dvcignore"):
        shutil.copy(root / file, target / file)
    YAML().dump(params, target / paths.PARAMS)


def main(name: str) -> None:
    presets = {path.stem: path for path in sorted(Path("presets").glob("*.yaml"))}
    if name not in presets:
        sys.exit(f"Error: there is no preset {name!r}. Choose from {', '.join(presets)}.")
    target = Path("runs", name)
    copy_project(Path(), target, read_yaml(presets[name]))
    if not (target / ".dvc").exists():
        cache = subprocess.run(["dvc", "cache", "dir"], check=True, capture_output=True, text=True).stdout.strip()
        for command in (["init", "--no-scm"], ["config", "core.analytics", "false"], ["cache", "dir", cache]):
            subprocess.run(["dvc", *command, "--quiet"], cwd=target, check=True)
        install_page(target)
    for dataset in read_yaml(target / paths.PARAMS)["datasets"]:
        if (paths.RAW / dataset).is_dir() and not (target / paths.RAW / dataset).exists():
            shutil.copytree(paths.RAW / dataset, target / paths.RAW / dataset)


if __name__ == "__main__":
    main(*sys.argv[1:])
