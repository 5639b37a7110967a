"""The stages `survey` and `plan`, which run every time. They write each later stage's ticket.

A ticket holds all that a stage's results depend on besides its input files: its settings, and a fingerprint of its code
and of the user's files that it reads. DVC reruns a stage when its ticket changes, and only then.
"""

import re
from dataclasses import asdict
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from aeshield.datasets.download import KNOWN, SPLITTING
from aeshield.pipeline import paths, shelf
from aeshield.pipeline.files import files_through_links, md5_of, read_json, write_json
from aeshield.pipeline.fingerprints import PACKAGE, Fingerprints, digest
from aeshield.pipeline.params.reading import load_params
from aeshield.pipeline.params.trees import read_yaml
from aeshield.pipeline.params.whole import Params
from aeshield.pipeline.plan import CLASSIFIER_STAGES, SHARED_STAGES, Piece
from aeshield.pipeline.runner import code_of, fingerprint

_WORK = "aeshield.pipeline.work"
_STORES_NO_WORDS = ("training", "rejecting")


def source_of(params: Params, name: str) -> dict[str, Any]:
    source = KNOWN.get(name, {}) | params.sources[name].model_dump(by_alias=True, exclude_none=True)
    if missing := [key for key in ("classes", "from", "sha256") if key not in source]:
        raise ValueError(f"sources.{name} needs `{missing[0]}`. Only {' and '.join(KNOWN)} are known by their names.")
    return source


def survey() -> None:
    """Write each dataset's ticket."""
    _check_pin()
    fingerprints = Fingerprints()
    for name, params in load_params(paths.PARAMS).items():
        entry = params.datasets[name]
        path, options = Path(entry.path), entry.model_dump(exclude_none=True)
        if path.parent == paths.RAW and path.name in params.sources:
            options = {"names": source_of(params, path.name)["classes"]} | SPLITTING | options
        code = code_of(fingerprints, [f"{_WORK}.preparing"], _linked_folders(path), with_prose=False)
        write_json(paths.SURVEY / f"{name}.json", {"options": options, "code": code})
    fingerprints.save()


def plan() -> None:
    """Check the parameters, and write all other tickets. While nothing has changed, they are the last ones again."""
    fingerprints, before = Fingerprints(), md5_of(paths.PARAMS)
    datasets = {name: fingerprints.of_path(paths.dataset(name)) for name in load_params(paths.PARAMS)}
    state = digest([before, datasets, fingerprints.of_path(PACKAGE)])
    note = read_json(paths.NOTES / "plan.json", {})
    if note.get("state") != state or any(fingerprint(fingerprints, code) != code["digest"] for code in note["users"]):
        note = {"state": state, **_tickets(datasets, fingerprints)}
        write_json(paths.NOTES / "plan.json", note)
    if md5_of(paths.PARAMS) != before:
        raise ValueError(f"{paths.PARAMS} changed while this stage ran. Run `dvc repro` again.")
    for file, ticket in note["tickets"].items():
        write_json(Path(file), ticket)
    shelf.stock()
    fingerprints.save()


def edited_code() -> set[str]:
    """Name what the last plan's fingerprints no longer match: the user's files, or else aeshield's code."""
    fingerprints = Fingerprints()
    tickets = [read_json(file, []) for file in paths.PLAN.glob("*/**/*.json") if file.stem != "publish"]
    codes = {piece["code"]["digest"]: piece["code"] for ticket in tickets for piece in ticket}
    stale = [code for known, code in codes.items() if fingerprint(fingerprints, code) != known]
    if any(not code["files"] for code in stale):
        return {"aeshield's code"}
    return {file for code in stale for file in code["files"]}


def _tickets(datasets: dict[str, str], fingerprints: Fingerprints) -> dict[str, Any]:
    from aeshield.datasets.store import read_header, read_split  # with torch, which most runs of this stage spare
    from aeshield.pipeline.trial import try_out

    tickets: dict[Path, Any] = {}
    codes, curves, scores, used = [], [], [], set()
    for dataset, params in load_params(paths.PARAMS).items():
        file = paths.dataset(dataset)
        found, needs = try_out(params, dataset, read_split(file, "validation"), read_header(file), fingerprints)
        stages = [*SHARED_STAGES, *(f"{stage}/{name}" for stage in CLASSIFIER_STAGES for name in params.classifiers)]
        tickets |= {paths.ticket(dataset, stage): [] for stage in stages}
        for path, piece in found.pieces.items():
            modules = [*needs[path].modules, *_modules_of(piece)]
            with_prose = piece.work.partition(":")[0] not in _STORES_NO_WORDS and "signs" not in piece.work
            codes.append(code_of(fingerprints, modules, needs[path].files, with_prose=with_prose))
            machine = params.model_dump(include={"threads", "device"})
            machine |= (
                {"backend": params.backend} if "aeshield.quantum.simulator" in fingerprints.closure(modules) else {}
            )
            machine |= {"min_steps": params.min_steps} if piece.settings.get("recipe", {}).get("train") else {}
            order = asdict(piece) | {"dataset": datasets[dataset], "machine": machine, "code": codes[-1]}
            del order["key"]
            tickets[paths.ticket(dataset, piece.stage)].append(order | {"targets": sorted(needs[path].targets)})
            used.add(piece.key)
        tickets[paths.ticket(dataset, "publish")] = found.models
        curves += found.curves
        scores += [(paths.work(dataset, seed) / path).as_posix() for seed, path in product(params.seeds, found.pieces)]
    if idle := [name for name in params.classifiers if f"classifiers.{name}" not in used]:
        print(f"No study needs these classifiers, so they are not trained: {', '.join(idle)}.")
    code = code_of(fingerprints, [f"{_WORK}.reporting"], [], with_prose=True)
    origin = {"params": digest(read_yaml(paths.PARAMS)), "tickets": digest([*tickets.values()])}
    tickets[paths.PLAN / "report.json"] = {"curves": curves, "pieces": scores, "origin": origin, "code": code}
    tickets[paths.USERS_FILES] = sorted({file for code in codes for file in code["files"]})
    users = list({code["digest"]: code for code in codes if code["files"]}.values())
    return {"tickets": {path.as_posix(): ticket for path, ticket in tickets.items()}, "users": users}


def _modules_of(piece: Piece) -> list[str]:
    has_adversary = (piece.settings.get("recipe", {}).get("train") or {}).get("adversary") is not None
    return [f"{_WORK}.{piece.work.partition(':')[0]}", *(["aeshield.evaluation.adversary"] if has_adversary else [])]


def _linked_folders(path: Path) -> list[Path]:
    """DVC hashes a dataset's folder, but does not enter the links to folders in it."""
    files = files_through_links(path) if path.is_dir() else ()
    folders = {parent for file in files for parent in file.parents if parent.is_relative_to(path)}
    return [folder for folder in folders if folder != path and folder.is_symlink()]


def _check_pin() -> None:
    text = paths.REQUIREMENTS.read_text(encoding="utf-8") if paths.REQUIREMENTS.is_file() else ""
    if (pin := re.search(r"^aeshield(?:\[.*\])?==([^\s;]+)", text, re.MULTILINE)) and pin[1] != version("aeshield"):
        raise ValueError(
            f"This project pins aeshield {pin[1]}, and {version('aeshield')} is installed. Install that one, or run "
            "`aeshield init .` to bring the project to this one."
        )
