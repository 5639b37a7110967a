"""What happened to each image, and the counts from which every accuracy derives."""

import math
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """A model's answers at one budget. Every tensor has one entry an image."""

    eps: float
    predictions: Tensor
    accepted: Tensor
    correct: Tensor
    slack: Tensor
    images: Tensor | None = None
    warnings: tuple[str, ...] = ()

    @property
    def total(self) -> int:
        return len(self.predictions)

    @property
    def correct_accepted(self) -> int:
        return int((self.correct & self.accepted).sum())

    @property
    def correct_rejected(self) -> int:
        return int((self.correct & ~self.accepted).sum())

    @property
    def wrong_accepted(self) -> int:
        return int((~self.correct & self.accepted).sum())

    @property
    def wrong_rejected(self) -> int:
        return int((~self.correct & ~self.accepted).sum())

    @property
    def counts(self) -> dict[str, int]:
        """The four counts, by name."""
        names = ("correct_accepted", "correct_rejected", "wrong_accepted", "wrong_rejected")
        return {name: getattr(self, name) for name in names}

    @property
    def accuracy(self) -> float:
        """The share of all images that is correct and accepted."""
        return self._share(self.correct_accepted)

    @property
    def fooled_rate(self) -> float:
        """The share of all images that is wrong and accepted."""
        return self._share(self.wrong_accepted)

    @property
    def rejection_rate(self) -> float:
        """The share of all images that is rejected."""
        return self._share(self.correct_rejected + self.wrong_rejected)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={count}" for name, count in self.counts.items())
        warnings = f", warnings={self.warnings}" if self.warnings else ""
        return f"Outcome(eps={self.eps:g}, accuracy={self.accuracy:.4f}, {counts}{warnings})"

    def _share(self, count: int) -> float:
        return count / self.total if self.total else math.nan
