"""The one scorer, and what a reject rule would score at other thresholds."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from aeshield.core.outcome import Outcome
from aeshield.core.verdict import NO_CLASS, Verdict
from aeshield.intake.data import Array
from aeshield.intake.job import admit
from aeshield.intake.probe import AnyModel


def score(
    model: AnyModel, images: Array, labels: Array | None = None, *, eps: float = 0.0, batch_size: int = 1000
) -> Outcome:
    """Record a model's answers on images (batch, …), of any range; `eps` only labels the outcome."""
    job = admit(model, images, labels, bounds=None)
    with job.running():
        return tally(job.judge(job.images, batch_size=batch_size), job.labels, eps=eps)


def tally(verdict: Verdict, labels: Tensor, *, eps: float) -> Outcome:
    """Compare a verdict with the labels (batch,)."""
    predictions = verdict.predictions
    broken = int(((predictions == NO_CLASS) | verdict.slack.isnan()).sum())
    warning = f"The model gave NaN for {broken} images. NaN logits count as a wrong answer, NaN slack as a rejection."
    return Outcome(
        eps=eps,
        predictions=predictions,
        accepted=verdict.accepted,
        correct=predictions == labels,
        slack=verdict.slack,
        warnings=(warning,) if broken else (),
    )


class RocCurve(NamedTuple):
    """Rejecting below each `slack`: the shares of right (false positive) and wrong (true positive) answers lost."""

    slack: np.ndarray
    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray

    @property
    def area(self) -> float:
        """The area under the curve; NaN unless there are both right and wrong answers."""
        return float(np.trapezoid(self.true_positive_rate, self.false_positive_rate))


class RiskCoverageCurve(NamedTuple):
    """Rejecting below each `slack`: the share of images answered, and the share of those answers that is wrong."""

    slack: np.ndarray
    coverage: np.ndarray
    risk: np.ndarray


def roc_curve(outcome: Outcome) -> RocCurve:
    """Trace the threshold from rejecting nothing to rejecting everything. A rate of no images is NaN."""
    slack, right, wrong = _accepted_counts(outcome)
    right, wrong = np.append(right, 0), np.append(wrong, 0)
    with np.errstate(invalid="ignore"):
        return RocCurve(np.append(slack, np.inf), 1 - right / right[0], 1 - wrong / wrong[0])


def risk_coverage_curve(outcome: Outcome) -> RiskCoverageCurve:
    """Trace the threshold from answering every image to answering only the most confident."""
    slack, right, wrong = _accepted_counts(outcome)
    return RiskCoverageCurve(slack, (right + wrong) / outcome.total, wrong / (right + wrong))


def _accepted_counts(outcome: Outcome) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each distinct slack, rising, and how many right and how many wrong answers have at least that much."""
    slack, correct = outcome.slack.double().cpu().numpy(), outcome.correct.cpu().numpy()
    levels, level = np.unique(np.where(np.isnan(slack), -np.inf, slack), return_inverse=True)
    right, wrong = (
        np.bincount(level[part], minlength=len(levels))[::-1].cumsum()[::-1] for part in (correct, ~correct)
    )
    return levels, right, wrong
