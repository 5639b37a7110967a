"""Run a stage's ticket: each piece that is not on the shelf. Only such a piece imports torch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from aeshield.pipeline import paths, shelf
from aeshield.pipeline.files import md5_of, read_json, remove, replace_files, write_json
from aeshield.pipeline.fingerprints import Fingerprints, digest


def run_pieces(stage: str, dataset: str, seed: int) -> None:
    home, fingerprints = paths.work(dataset, seed), Fingerprints()
    pieces, index, kept = read_json(paths.ticket(dataset, stage)), dict[str, Any](), 0
    for piece in pieces:
        inputs = {}
        for role, path in piece["inputs"].items():
            source, _, name = path.rpartition("/")
            inputs[role] = (index if source == stage else read_json(home / source / shelf.INDEX))[name]["files"]
        key, folder = digest([piece, seed, inputs]), home / stage / piece["name"]
        remove(folder)
        if (files := shelf.take(key, folder)) is not None:
            kept += 1
        else:
            resume = paths.RESUME / folder.relative_to(paths.WORK)
            with running(fingerprints, piece["code"]):
                import_module("aeshield.pipeline.work.bench").run_piece(piece, dataset, seed, folder, resume / key)
            files = {file.name: md5_of(file) for file in sorted(folder.iterdir())}
            shelf.put(key, folder, files)
            remove(resume)
        index[piece["name"]] = {"key": key, "files": files}
    write_json(home / stage / shelf.INDEX, index)
    if kept or not pieces:
        print(f"{kept} of {len(pieces)} pieces are as they were." if pieces else "No study needs anything here.")
    fingerprints.save()


def run_ticket(path: Path, work: str, *arguments: Any) -> None:
    """Run a stage that is one call, of `module:function` in `work/`."""
    ticket, (module, function) = read_json(path), work.split(":")
    with running(Fingerprints(), ticket.pop("code")):
        getattr(import_module(f"aeshield.pipeline.work.{module}"), function)(*arguments, **ticket)


def publish(dataset: str, seed: int) -> None:
    """Copy the trained models, and their losses, to where users look for them. The users' own files there stay."""
    models, histories = {}, {}
    for name, path in read_json(paths.ticket(dataset, "publish")).items():
        for file in sorted((paths.work(dataset, seed) / path).iterdir()):
            if file.suffix == ".safetensors":
                models[f"{name}{file.suffix}" if file.stem == "model" else f"{name}/{file.name}"] = file.read_bytes()
            elif file.name == "history.json":
                histories[f"{name}.json"] = file.read_bytes()
    replace_files(paths.MODELS / dataset / str(seed), models)
    replace_files(paths.HISTORY / dataset / str(seed), histories)


def code_of(fingerprints: Fingerprints, modules: Iterable[str], files: Iterable[Path], *, with_prose: bool) -> Any:
    """Describe some code and files for a ticket, so that a stage can see that they are still the same."""
    code = {"modules": sorted({*modules}), "files": sorted(file.as_posix() for file in files), "with_prose": with_prose}
    return code | {"digest": fingerprint(fingerprints, code)}


def fingerprint(fingerprints: Fingerprints, code: dict[str, Any]) -> str:
    ours = fingerprints.of_code(code["modules"], with_prose=code["with_prose"])
    return digest([ours, [fingerprints.of_path(Path(file)) for file in code["files"]]])


@contextmanager
def running(fingerprints: Fingerprints, code: dict[str, Any]) -> Iterator[None]:
    """Fail unless the code is the ticket's before and after this block, since DVC files the result under that."""

    def check() -> None:
        if fingerprint(fingerprints, code) != code["digest"]:
            yours = f", or one of {', '.join(code['files'][:5])}," if code["files"] else ""
            raise ValueError(f"The code of aeshield{yours} changed since this run was planned. Run `dvc repro` again.")

    check()
    yield
    check()
