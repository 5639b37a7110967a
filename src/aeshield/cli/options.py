"""What the user chose on the command line, read before anything is loaded."""

import json
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class ModelChoice:
    """`name` is a saved file, or `module:name`. The rest says what such a model cannot say of itself."""

    name: str
    own: Sequence[str] = ()
    options: Sequence[str] = ()
    weights: Path | None = None
    shape: str | None = None
    classes: str | None = None


@dataclass(frozen=True)
class DataChoice:
    path: Path
    n_images: int
    test_fraction: float
    split_seed: int
    label: str | None
    bounds: str | None
    encoding: str | None


@dataclass(frozen=True)
class AttackChoice:
    name: str
    options: Sequence[str]
    eps: Sequence[float]
    norm: str
    source: str | None
    draws: int | None
    seed: int
    shares: Sequence[str] = ()

    @property
    def scale(self) -> dict[str, Any] | None:
        """`--scale age=0` gives a feature of a table its share of the budget."""
        pairs = [share.rpartition("=") for share in self.shares]
        rule = "--scale takes a feature's name and its share of the budget, such as age=0"
        return {name: numbers(value if name else "", float, 1, rule)[0] for name, _, value in pairs} or None


def budgets(values: Sequence[str]) -> list[float]:
    """Read lists such as `0.1,0.2` or `8/255`. Return them in rising order, from 0, where every curve starts."""
    found = {0.0}
    for word in " ".join(values).replace(",", " ").split():
        numerator, slash, denominator = word.partition("/")
        try:
            eps = float(numerator) / (float(denominator) if slash else 1)
        except (ValueError, ZeroDivisionError):
            eps = math.nan
        if not 0 <= eps < math.inf:
            raise ValueError(f"--eps takes numbers of 0 or more, such as 0.05,0.1 or 8/255, got {word!r}.")
        found.add(eps)
    return sorted(found)


def keywords(values: Sequence[str], option: str) -> dict[str, Any]:
    """Read `name=value` pairs. A value is JSON, or else text."""
    found = {}
    for pair in values:
        name, equals, value = pair.partition("=")
        if not (equals and name.isidentifier()):
            raise ValueError(f"{option} takes name=value, got {pair!r}.")
        try:
            found[name] = json.loads(value)
        except ValueError:
            found[name] = value
    return found


def numbers(text: str, kind: Callable[[str], T], count: int, rule: str) -> list[T]:
    """Read exactly `count` numbers with commas between them, or refuse them with `rule`."""
    with suppress(ValueError):
        if len(found := [kind(word) for word in text.split(",")]) == count:
            return found
    raise ValueError(f"{rule}, got {text!r}.")


def check_output(path: Path | None, data: Path) -> None:
    """Refuse, before any long work, a file that could not or must not be written after it."""
    if path is None:
        return
    if path.suffix.lower() not in (".json", ".csv") or path.is_dir():
        raise ValueError(f"--out must be a file that ends in .json or .csv, got {path}.")
    if path.resolve() == data.resolve():
        raise ValueError(f"--out {path} would overwrite DATA. Name another file.")
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    if not (folder.is_dir() and os.access(path if path.exists() else folder, os.W_OK)):
        raise ValueError(f"--out {path} cannot be written.")
