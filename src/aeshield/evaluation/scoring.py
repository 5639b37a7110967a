"""The one scorer."""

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
