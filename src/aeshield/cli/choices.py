"""What the user chose on the command line, before anything is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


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
