"""What every reader returns: a dataset as its files hold it, before any scaling or splitting."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"val", "valid", "validation"},
    "test": {"test", "testing", "t10k"},
}
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


@dataclass(frozen=True)
class Samples:
    """Raw values (count, …) or picture files, and a label (count,) for each: a whole number or a text."""

    values: np.ndarray | list[Path]
    labels: np.ndarray
    place: Callable[[int], str] | None = None  # says where a row is, if its label was typed or exported


@dataclass(frozen=True)
class Source:
    """Samples by the split that their files put them in. Those in no split are under `train`."""

    parts: dict[str, Samples]
    names: list[str] | None = None  # of labels 0, 1 …
    features: list[str] | None = None  # a table's columns
    label: str | int | None = None  # a table's label column
    stored: dict[str, Any] | None = None  # the preprocessing that the values have been through already
    is_known: bool = False  # a dataset that aeshield downloads by its name


def words(name: str) -> set[str]:
    """Split `X_train`, `trainImages` or `t10k-images.idx3` into lower-case words."""
    return set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def split_of(name: str) -> str | None:
    """Find the split that a file, folder or array is named after."""
    found = [split for split, spellings in _SPLIT_WORDS.items() if spellings & words(name)]
    return found[0] if len(found) == 1 else None


def entries(folder: Path) -> list[Path]:
    """List a folder, without what file managers, archivers, office programs and notebooks leave in it."""
    kept = (path for path in folder.iterdir() if not path.name.startswith((".", "~$")) and path.name not in _CLUTTER)
    return sorted(kept, key=lambda path: path.name)


def suffix(path: Path) -> str:
    """Return the lower-case suffix that comes before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def listed(names: Any, most: int = 8) -> str:
    """Quote the first few names for a message."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
