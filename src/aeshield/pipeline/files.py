"""Hash, list, write and remove files."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

WRITTEN = ".written.json"


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def files_under(root: Path, paths: Iterable[str]) -> list[str]:
    """List the files that these files and folders come to."""
    found = (file for path in paths for file in (root / path, *(root / path).rglob("*")))
    return [file.relative_to(root).as_posix() for file in found if file.is_file()]


def files_through_links(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """List a folder's files in order, also in linked folders, which DVC does not enter. Hidden ones are left out."""
    if (real := folder.resolve()) not in above:
        for path in sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__pycache__"))):
            yield from files_through_links(path, (*above, real)) if path.is_dir() else [path]


def read_json(path: Path, missing: Any = None) -> Any:
    """Return `missing` for a file that is absent or cut short, if that is given."""
    with suppress(*(() if missing is None else (OSError, ValueError))):
        return json.loads(path.read_bytes())
    return missing


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=1).encode() + b"\n")


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Put these files into a folder, in place of those that were put there the last time. Any others stay."""
    before = read_json(folder / WRITTEN, [])
    for name in {*before} - files.keys():
        if (folder / name).resolve().is_relative_to(folder.resolve()):
            (folder / name).unlink(missing_ok=True)
    write_json(folder / WRITTEN, sorted(files))
    for name, content in files.items():
        if not ((folder / name).is_file() and (folder / name).read_bytes() == content):
            write_whole(folder / name, content)


def write_whole(path: Path, content: bytes) -> None:
    """Leave the new content or the old, whatever happens in between."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
