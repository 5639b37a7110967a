"""Choose which samples go into the training, validation and test sets, and in what order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch


@dataclass(frozen=True)
class Drawn:
    """Rows of one of a source's parts."""

    part: str
    rows: np.ndarray


@dataclass(frozen=True)
class Splitter:
    """The options of `load_dataset` that decide the splits."""

    n_train: int | None = None
    n_test: int | None = None
    test_fraction: float = 0.2
    validation_fraction: float = 0.0
    validation_from: Literal["train", "test"] = "train"
    stratify: bool = True
    split_seed: int = 0

    def __post_init__(self) -> None:
        for key, valid, rule in [
            ("n_train", self.n_train is None or self.n_train > 0, "positive"),
            ("n_test", self.n_test is None or self.n_test > 0, "positive"),
            ("test_fraction", 0 < self.test_fraction <= 1, "above 0 and at most 1"),
            ("validation_fraction", 0 <= self.validation_fraction < 1, "at least 0 and below 1"),
            ("validation_from", self.validation_from in ("train", "test"), "'train' or 'test'"),
        ]:
            if not valid:
                raise ValueError(f"{key} must be {rule}, got {getattr(self, key)!r}.")

    def draw(self, labels: Mapping[str, np.ndarray], *, shuffle: bool = True) -> dict[str, Drawn]:
        """Split parts that have these labels. Rows labelled -1 are left out."""
        splits = {part: Drawn(part, np.flatnonzero(numbers >= 0)) for part, numbers in labels.items()}
        if shuffle:
            splits = {part: self._shuffled(drawn, labels) for part, drawn in splits.items()}
        if "test" not in splits and "validation" in splits:
            splits["test"] = splits.pop("validation")
        nothing = Drawn(splits[next(iter(splits))].part, np.empty(0, dtype=np.int64))
        if "test" not in splits and self.test_fraction == 1:
            splits["test"] = splits.pop("train")
        elif "test" not in splits:
            splits["test"], splits["train"] = self._divided(splits["train"], labels, "test_fraction")
        splits.setdefault("train", nothing)
        for name, count in (("train", self.n_train), ("test", self.n_test)):
            rows = splits[name].rows
            if count is not None and count > len(rows):
                raise ValueError(f"n_{name}={count}, but there are only {len(rows)} such images of these classes.")
            splits[name] = Drawn(splits[name].part, rows[:count])
        if "validation" not in splits and self.validation_fraction:
            whole = self.validation_from
            splits["validation"], splits[whole] = self._divided(splits[whole], labels, "validation_fraction")
        return {"validation": nothing} | splits

    def _shuffled(self, drawn: Drawn, labels: Mapping[str, np.ndarray]) -> Drawn:
        order = torch.randperm(len(drawn.rows), generator=torch.Generator().manual_seed(self.split_seed))
        return self._spread(drawn.part, drawn.rows[order.numpy()], labels)

    def _spread(self, part: str, rows: np.ndarray, labels: Mapping[str, np.ndarray]) -> Drawn:
        """Space each class evenly, so that the first n rows are a stratified sample for every n."""
        if not self.stratify:
            return Drawn(part, rows)
        numbers = labels[part][rows]
        counts = np.bincount(numbers)
        ranks = np.argsort(np.argsort(numbers, kind="stable")) - (counts.cumsum() - counts)[numbers]
        places = (ranks + 0.5) / counts[numbers]
        # However rare a class is, it has a row at each end, and so on both sides of a cut.
        places[ranks == 0] = 0
        places[ranks == counts[numbers] - 1] = 1
        return Drawn(part, rows[np.argsort(places, kind="stable")])

    def _divided(self, drawn: Drawn, labels: Mapping[str, np.ndarray], key: str) -> tuple[Drawn, Drawn]:
        fraction, rows = getattr(self, key), drawn.rows
        cut = round(fraction * len(rows))
        if self.stratify:
            counts = np.bincount(labels[drawn.part][rows])
            cut = min(max(cut, int((counts > 1).sum())), len(rows) - int((counts > 0).sum()))
        if not 0 < cut < len(rows):
            raise ValueError(
                f"{key}={fraction} of {len(rows)} images leaves a split empty. Each class needs several images."
            )
        return self._spread(drawn.part, rows[:cut], labels), self._spread(drawn.part, rows[cut:], labels)
