"""Name the classes of raw labels, and number them."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np

from aeshield.datasets.cells import is_number
from aeshield.datasets.source import Samples, listed

# What R, pandas, databases and spreadsheets write for a missing value, in lower case.
_MISSING = re.compile(r"|na|n/a|n\.a\.|-?nan|<na>|nat|null|\\n|\?|#.*[!?]|#n/?a( n/a)?")
_MISSING_AMONG_NUMBERS = {"none", "missing", "-", "--", ".", "inf"}


def named_labels(labels: np.ndarray, names: Sequence[str] | None) -> tuple[list[str], np.ndarray]:
    """Return the distinct classes, and each label's position among them. With `names`, label i is `names[i]`."""
    distinct, positions = np.unique(labels, return_inverse=True)
    texts = [_text(label) for label in distinct]
    if not names or not all(text.isdecimal() for text in texts) or (labels.dtype.kind == "U" and {*texts} <= {*names}):
        return texts, positions
    if max(map(int, texts)) >= len(names):
        raise ValueError(f"There is a label {max(map(int, texts))}, but names only for 0 to {len(names) - 1}.")
    return [_text(names[int(text)]) for text in texts], positions


def refuse_missing_labels(part: Samples) -> None:
    """Refuse a label that says that there is none, which would otherwise become a class."""
    if part.place is None or part.labels.dtype.kind != "U":
        return
    distinct = np.unique(part.labels).tolist()
    texts = [label for label in distinct if not is_number(label)]
    is_numeric = len(texts) == 1 and len(distinct) > 2
    for label in texts:
        if _MISSING.fullmatch(key := label.strip().casefold()) or (is_numeric and key in _MISSING_AMONG_NUMBERS):
            raise ValueError(
                f"{part.place(int((part.labels == label).argmax()))}: the label {label!r} reads as missing. Fill it "
                "in or remove the row. If it is a class, or to leave such rows out, list the `classes` that you want."
            )


def chosen_classes(found: set[str], wanted: Sequence[str | int] | None, names: Sequence[str] | None) -> list[str]:
    """Check the `wanted` classes, each a name or else a raw label. By default take all, numbers in numeric order."""
    known = [_text(name) for name in names or ()]
    if wanted is not None:
        by_label = {str(label): name for label, name in enumerate(known)}
        classes = [text if text in found else by_label.get(text, text) for text in map(_text, wanted)]
        if not found >= set(classes) or len(set(classes)) < len(classes):
            raise ValueError(f"classes={list(wanted)} must be distinct, and among {listed(sorted(found), 20)}.")
    elif found <= set(known):
        classes = [name for name in dict.fromkeys(known) if name in found]
    elif all(re.fullmatch(r"-?\d+", name) for name in found):
        classes = sorted(found, key=lambda name: (int(name), name))
    else:
        classes = sorted(found)
    if len(classes) < 2:
        raise ValueError(f"A dataset needs two classes or more, and this has only {listed(classes) or 'none'}.")
    spellings: dict[str, str] = {}
    for name in classes:
        if len(name) > 1 and spellings.setdefault(name.casefold(), name) != name:
            warnings.warn(f"{spellings[name.casefold()]!r} and {name!r} are read as two classes.", stacklevel=2)
    return classes


def numbered(texts: list[str], positions: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Return each label's position in `classes`, or -1."""
    numbers = {_text(name): number for number, name in enumerate(classes)}
    return np.array([numbers.get(text, -1) for text in texts], dtype=np.int64)[positions]


def _text(label: object) -> str:
    # macOS writes the accents of a folder's name as characters of their own.
    return unicodedata.normalize("NFC", str(label)).strip()
