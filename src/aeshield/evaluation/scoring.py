"""The one scorer."""

from torch import Tensor

from aeshield.attacks.inputs import Array, as_labels, as_tensor, check_classes, frozen
from aeshield.core.outcome import Outcome
from aeshield.core.verdict import NO_CLASS, Verdict, judge
from aeshield.evaluation.probe import AnyModel, adapt


def score(model: AnyModel, images: Array, labels: Array, *, eps: float = 0.0, batch_size: int = 1000) -> Outcome:
    """Record a model's answers on images (batch, …), of any range; `eps` only labels the outcome."""
    images = as_tensor(images, name="images")
    labels = as_labels(labels, images)
    with frozen(model):
        return tally(judge(adapt(model, images), images, batch_size=batch_size), labels, eps=eps)


def tally(verdict: Verdict, labels: Tensor, *, eps: float) -> Outcome:
    """Compare a verdict with the labels (batch,)."""
    check_classes(labels, verdict.logits.shape[1])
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
