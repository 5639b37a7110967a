"""Read images and labels from .npz, .npy and IDX files. Nothing is ever unpickled."""

import gzip
import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from aeshield.datasets.limits import check_bytes, check_dataset
from aeshield.datasets.source import Samples, Source, listed, split_of, suffix, words

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ROLE_WORDS = {
    "labels": {"y", "label", "labels", "target", "targets"},
    "images": {"x", "image", "images", "img", "imgs", "features", "inputs"},
    "data": {"data"},
}
_NAME_KEYS = ("class_names", "target_names", "label_names", "classes")


@dataclass(frozen=True)
class _Array:
    """An array whose header has been read, and whose values are next in `file`."""

    name: str
    origin: str
    file: Any
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype

    def read(self) -> np.ndarray:
        if self.dtype.hasobject:
            raise ValueError(
                f"{self.origin} holds pickled objects, which could run code. "
                "Save it as numbers or text, as `labels.astype(str)` gives."
            )
        size = math.prod(self.shape) * self.dtype.itemsize
        check_bytes(size, self.origin)
        content = bytearray()
        with _reading(self.origin):
            while block := self.file.read(min(2**24, size - len(content))):
                content += block
            if len(content) < size or self.file.read(1):
                raise ValueError(f"its length does not match the shape {self.shape} in its header")
            return np.frombuffer(content, self.dtype).reshape(self.shape, order="F" if self.fortran else "C")


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy") or _is_idx(path)


def read_arrays(files: Sequence[Path]) -> Source:
    """Pair the images and labels of each split by the names of the files and of their arrays."""
    where = files[0] if len(files) == 1 else files[0].parent
    unpacked = [file for file in files if file.suffix != ".gz" or file.with_suffix("") not in files]
    with ExitStack() as stack:
        arrays = [array for file in unpacked for array in _open(file, stack, alone=len(files) == 1)]
        names = next((array for key in _NAME_KEYS for array in arrays if array.name.split()[-1] == key), None)
        pairs = _pairs([array for array in arrays if array is not names], where)
        for images, labels in pairs.values():
            if not 2 <= len(images.shape) <= 4 or 0 in images.shape or images.dtype.kind not in "buifO":
                raise ValueError(
                    f"{images.origin} is {images.dtype} of shape {images.shape}. Images are numbers of shape "
                    "(count, features), (count, height, width), or that with channels second or last."
                )
            if labels.shape[:1] != images.shape[:1]:
                raise ValueError(f"{images.origin} has {images.shape[0]} images, but labels of shape {labels.shape}.")
        shapes = {images.shape[1:] for images, _ in pairs.values()}
        if len(shapes) > 1:
            raise ValueError(f"The splits of {where} have images of different shapes: {sorted(shapes)}.")
        check_dataset(sum(images.shape[0] for images, _ in pairs.values()), shapes.pop(), where)
        parts = {
            split: Samples(images.read(), _labels(labels), partial(_place, labels.origin))
            for split, (images, labels) in pairs.items()
        }
        return Source(parts, names=names.read().ravel().astype(str).tolist() if names else None)


def _place(origin: str, row: int) -> str:
    return f"{origin}, row {row}"


def _is_idx(path: Path) -> bool:
    return suffix(path) == ".idx" or bool(re.search(r"(idx\d|ubyte)(\.gz)?$", path.name.lower()))


@contextmanager
def _reading(origin: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        raise ValueError(f"{origin} is damaged, or is not what its name says: {error}.") from None


def _open(path: Path, stack: ExitStack, *, alone: bool) -> list[_Array]:
    with _reading(path):
        if path.suffix.lower() == ".npz":
            archive = stack.enter_context(zipfile.ZipFile(path))
            keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            return [
                _npy(key if alone else f"{path.stem} {key}", f"{path}[{key!r}]", stack.enter_context(file))
                for key, file in ((key, archive.open(f"{key}.npy")) for key in keys)
            ]
        file: Any = stack.enter_context(path.open("rb"))
        if path.suffix.lower() == ".npy":
            return [_npy(path.stem, str(path), file)]
        if file.peek(2)[:2] == b"\x1f\x8b":  # browsers unpack a download and keep its .gz, or the reverse
            file = stack.enter_context(gzip.GzipFile(fileobj=file))
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise ValueError("it has no IDX header")
        shape = tuple(np.frombuffer(file.read(4 * magic[3]), ">u4", count=magic[3]).tolist())
        return [_Array(path.name, str(path), file, shape, False, np.dtype(_IDX_TYPES[magic[2]]))]


def _npy(name: str, origin: str, file: Any) -> _Array:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return _Array(name, origin, file, *read_header(file))


def _pairs(arrays: list[_Array], where: Path) -> dict[str, tuple[_Array, _Array]]:
    if [array.name for array in arrays] == ["arr_0", "arr_1"]:
        return {"train": (arrays[0], arrays[1])}
    found: dict[str, dict[str, _Array]] = {}
    for array in arrays:
        role = next((role for role, spellings in _ROLE_WORDS.items() if spellings & words(array.name)), None)
        if role and "names" not in words(array.name):
            other = found.setdefault(split_of(array.name) or "train", {}).setdefault(role, array)
            if other is not array:
                raise ValueError(f"Both {other.origin} and {array.origin} could be the {role}. Keep one of them.")
    if not found or any("labels" not in roles or len(roles) < 2 for roles in found.values()):
        raise ValueError(
            f"{where} has {listed(array.name for array in arrays)}, but each split needs images and labels, named "
            "like x and y, x_train and y_train, or test_images and test_labels. For separate files, give their folder."
        )
    return {split: (roles.get("images") or roles["data"], roles["labels"]) for split, roles in found.items()}


def _labels(array: _Array) -> np.ndarray:
    labels = array.read()
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] != 1:
        if labels.dtype.kind in "buif" and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
            return labels.argmax(1)
        raise ValueError(f"{array.origin} has shape {array.shape} and is not one-hot. Give one label for each image.")
    if labels.dtype.kind != "f":
        return labels[:, 0].astype(str) if labels.dtype.kind == "S" else labels[:, 0]
    broken = labels[~np.isfinite(labels) | (labels != labels.round())]
    if len(broken):
        raise ValueError(f"{array.origin} holds {broken[0]}, but a label is a whole number or a text.")
    return labels[:, 0].astype(np.int64)
