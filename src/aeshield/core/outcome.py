"""What happened to each image, and the counts from which every accuracy derives."""

import html
import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from aeshield.core.display import html_table, text_table
from aeshield.core.intervals import wilson_interval


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """A model's answers at one budget. Every tensor has one entry an image.

    Attributes:
        eps: the budget.
        predictions: each image's class, or −1 where a logit is NaN.
        accepted: whether the model answered, and did not reject.
        correct: whether the prediction is the label.
        slack: how far the model was from rejecting; infinite for one that never does.
        images: the adversarial examples, if `evaluate` was asked to keep them.
        warnings: reasons to think that the true accuracy is lower.
    """

    eps: float
    predictions: Tensor
    accepted: Tensor
    correct: Tensor
    slack: Tensor
    images: Tensor | None = None
    warnings: tuple[str, ...] = ()

    @property
    def total(self) -> int:
        """The number of images."""
        return len(self.predictions)

    @property
    def correct_accepted(self) -> int:
        """How many images are answered, and correctly."""
        return int((self.correct & self.accepted).sum())

    @property
    def correct_rejected(self) -> int:
        """How many are rejected, and would have been correct."""
        return int((self.correct & ~self.accepted).sum())

    @property
    def wrong_accepted(self) -> int:
        """How many are answered wrongly: the attacker's successes."""
        return int((~self.correct & self.accepted).sum())

    @property
    def wrong_rejected(self) -> int:
        """How many are rejected, and would have been wrong."""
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

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval (low, high) of the accuracy, for this number of images."""
        return wilson_interval(self.correct_accepted, self.total)

    def _repr_html_(self) -> str:
        return Outcomes([self])._repr_html_()

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={count}" for name, count in self.counts.items())
        warnings = f", warnings={self.warnings}" if self.warnings else ""
        return f"Outcome(eps={self.eps:g}, accuracy={self.accuracy:.4f}, {counts}{warnings})"

    def _share(self, count: int) -> float:
        return count / self.total if self.total else math.nan


class Outcomes(list[Outcome]):
    """A list of outcomes that `print` and a notebook show as a table, with any warnings under it."""

    def __str__(self) -> str:
        return "\n".join([text_table(self._rows()), *self._doubts()]) if self else "[]"

    def _repr_html_(self) -> str:
        return html_table(self._rows()) + "".join(f"<p>⚠ {html.escape(doubt)}</p>" for doubt in self._doubts())

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"eps": f"{each.eps:g}", "accuracy": f"{each.accuracy:.1%}"}
            | {"95% interval": "{:.1%} to {:.1%}".format(*each.interval)}
            | {name.replace("_", " and "): count for name, count in each.counts.items()}
            for each in self
        ]

    def _doubts(self) -> list[str]:
        return [f"At eps {each.eps:g}: {warning}" for each in self for warning in each.warnings]
