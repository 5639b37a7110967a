"""Keep finished pieces within reach while their stage reruns, since DVC deletes all of a stage's outputs first.

The shelf holds hard links, which take no room. A piece lies there under its key, the hash of all that made it.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from aeshield.pipeline import paths
from aeshield.pipeline.files import md5_of, read_json, remove, write_json

INDEX = "index.json"  # in a stage's folder: each piece's key, and the hash of each of its files


def stock() -> None:
    """Shelve all that the workspace holds, whether it was made here, pulled or checked out."""
    for index in (*paths.WORK.glob(f"*/*/*/{INDEX}"), *paths.WORK.glob(f"*/*/*/*/{INDEX}")):
        for name, entry in read_json(index, {}).items():
            if not (paths.SHELF / entry["key"] / INDEX).exists():
                put(entry["key"], index.parent / name, entry["files"])


def put(key: str, folder: Path, files: dict[str, str]) -> None:
    with suppress(OSError):  # without hard links, or without those files, the piece is made again
        remove(paths.SHELF / key)
        _link(folder, paths.SHELF / key, files)
        write_json(paths.SHELF / key / INDEX, files)


def take(key: str, folder: Path) -> dict[str, str] | None:
    """Put a shelved piece into `folder` and return its files' hashes, if it is there and whole."""
    with suppress(OSError, ValueError):
        files = read_json(paths.SHELF / key / INDEX)
        if all(md5_of(paths.SHELF / key / name) == known for name, known in files.items()):
            _link(paths.SHELF / key, folder, files)
            return files
    remove(folder)
    return None


def clear() -> None:
    shutil.rmtree(paths.SHELF, ignore_errors=True)


def _link(source: Path, target: Path, files: dict[str, str]) -> None:
    target.mkdir(parents=True)
    for name in files:
        (target / name).hardlink_to((source / name).resolve())
