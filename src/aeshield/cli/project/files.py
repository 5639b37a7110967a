"""Hash, list, write and remove files."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def files_under(root: Path, paths: Iterable[str]) -> list[str]:
    """List the files that these files and folders come to."""
    found = (file for path in paths for file in (root / path, *(root / path).rglob("*")))
    return [file.relative_to(root).as_posix() for file in found if file.is_file()]


def write_whole(path: Path, content: bytes) -> None:
    """Leave the new content or the old, whatever happens in between."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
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
