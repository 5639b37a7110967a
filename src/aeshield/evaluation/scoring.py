"""The one scorer."""

from torch import Tensor

from aeshield.attacks.inputs import check_classes, check_labels, frozen
from aeshield.core.outcome import Outcome
from aeshield.core.verdict import NO_CLASS, Predictor, judge


def score(model: Predictor, images: Tensor, labels: Tensor, *, eps: float = 0.0, batch_size: int = 1000) -> Outcome:
    """Record a model's answers on images (batch, …), of any range; `eps` only labels the outcome."""
    check_labels(images, labels)
    with frozen(model):
        verdict = judge(model, images, batch_size=batch_size)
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
