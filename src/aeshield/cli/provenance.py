"""What produced a project's metrics. That is what `dvc.lock` recorded, whatever the files beside it say today."""

import hashlib
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from aeshield.cli.git import ask_git, describe_commit, last_commit
from aeshield.pipeline.files import md5_of
from aeshield.pipeline.params.trees import read_yaml
from aeshield.pipeline.tickets import edited_code
from aeshield.report.document import Origin
from aeshield.report.page import flatten
from aeshield.report.text import anonymous

Stages = Mapping[str, Mapping[str, Any]]

_SHOWN = ("metrics/", "plots/")
_MOST_NAMED = 6


def trace(project: Path) -> Origin:
    """Return the parameters, by dotted key, the versions and the commit, with every sign that they are out of step."""
    today = dict(flatten(_read_mapping(project / "params.yaml")))
    stages = _read_mapping(project / "dvc.lock").get("stages") or {}
    doubts = _changes(project, stages, today)
    if doubts and (current := _current_stages(project)):  # the lock keeps stages that the pipeline has since lost
        stages = {name: stage for name, stage in stages.items() if name in current}
        doubts = _changes(project, stages, today)
    if not stages:
        doubts = ["There is no dvc.lock, so nothing shows that today's params.yaml, listed below, made these figures."]
    versions = project / "metrics/versions.json"
    return Origin(
        name="The pipeline's run",
        facts=_commits(project) | {"parameters": "as dvc.lock recorded them" if stages else "today's params.yaml"},
        versions=json.loads(versions.read_bytes()) if versions.exists() else {},
        parameters=dict(sorted(_recorded(stages), key=lambda item: item[0])) if stages else today,
        doubts=doubts,
    )


def _read_mapping(path: Path) -> Mapping[str, Any]:
    content = read_yaml(path) if path.exists() else {}
    if not isinstance(content, Mapping):
        raise ValueError(f"{path} must hold keys and values.")
    return content


def _commits(project: Path) -> dict[str, str]:
    if not (head := describe_commit(project)):
        return {"commit": "none: the project is not under git, or has no commit yet"}
    last = last_commit(project, "metrics")
    is_committed = last and not ask_git(project, "status", "--porcelain", "--", "metrics")
    return {"commit": head, "metrics": f"committed in {last}" if is_committed else "not committed"}


def _sections(stages: Stages) -> Iterator[Mapping[str, Any]]:
    return (stage.get("params", {}).get("params.yaml", {}) for stage in stages.values())


def _recorded(stages: Stages) -> list[tuple[str, Any]]:
    return [item for section in _sections(stages) for item in flatten(section)]


def _changes(project: Path, stages: Stages, today: Mapping[str, Any]) -> list[str]:
    recorded = _recorded(stages)
    sections = tuple({f"{key}." for section in _sections(stages) for key in section})
    keys = {key for key, value in recorded if key not in today or today[key] != value}
    keys |= {key for key in today.keys() - dict(recorded) if key.startswith(sections)}
    with chdir(project):
        code = edited_code()
    files = (_changed_files(project, stages) | code) - {"params.yaml"}
    shown = {path for path in files if path.startswith(_SHOWN) or f"{path}/" in _SHOWN}
    findings = {
        "params.yaml has changed since these figures were made, and the parameters below are the old ones": keys,
        "What these figures were made from has changed since": files - shown,
        "These files are not as the pipeline wrote them": shown,
    }
    return [f"{finding}: {_some(names)}." for finding, names in findings.items() if names]


def _changed_files(project: Path, stages: Stages) -> set[str]:
    """Sources, tickets and metrics are read. Other outputs, which are large or absent, are taken at the lock's word."""
    made = {out["path"]: out.get("md5") for stage in stages.values() for out in stage.get("outs", [])}
    known = {project / path: md5 for path, md5 in made.items() if not f"{path}/".startswith(_SHOWN)}
    ignore_file = project / ".dvcignore"
    ignored = ["__pycache__", *(ignore_file.read_text(encoding="utf-8").splitlines() if ignore_file.exists() else [])]

    @cache
    def differs(path: str, md5: str) -> bool:
        if project / path in known:
            return known[project / path] != md5
        if any(out.startswith(f"{path}/") for out in made):
            return False
        if not (project / path).exists():
            return all((project / out).exists() for out in made if path.startswith(f"{out}/"))
        return _md5(project / path, ignored) != md5

    entries = [entry for stage in stages.values() for kind in ("deps", "outs") for entry in stage.get(kind, [])]
    return {entry["path"] for entry in entries if "md5" in entry and differs(entry["path"], entry["md5"])}


def _md5(path: Path, ignored: list[str]) -> str:
    """Hash a file or a folder as DVC 3 does."""
    if path.is_file():
        return md5_of(path)
    listing = [
        {"md5": md5_of(path / name), "relpath": name}
        for name in sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
        if not any(fnmatch(part, rule.rstrip("/")) for part in name.split("/") for rule in ignored)
    ]
    return hashlib.md5(json.dumps(listing).encode(), usedforsecurity=False).hexdigest() + ".dir"


def _current_stages(project: Path) -> list[str]:
    """Ask DVC, which alone can expand a matrix. An empty list means that it could not say."""
    if not (project / ".dvc").is_dir():
        return []
    command = [sys.executable, "-P", "-m", "dvc", "stage", "list", "--name-only"]
    answer = subprocess.run(command, cwd=project, capture_output=True, check=False, text=True, errors="replace")
    return [] if answer.returncode else answer.stdout.split()


def _some(names: set[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(anonymous, sorted(names)[:_MOST_NAMED])) + more
