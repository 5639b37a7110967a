"""Study 2's reject option, for any model: refuse an image when fidelity + margin / 2 is under a threshold."""

from typing import NamedTuple

import torch
from torch import Tensor

from aeshield.core.model import Model
from aeshield.core.modules import alteration
from aeshield.core.verdict import Predictor, Verdict, as_verdict
from aeshield.defenses.defense import Defense


class Signals(NamedTuple):
    """What the reject option sees of each image."""

    logits: Tensor  # (batch, classes)
    fidelity: Tensor  # (batch,), 1 for a model that has none
    slack: Tensor  # (batch,), of a reject rule that the model has already

    @property
    def margin(self) -> Tensor:
        """The largest logit less the second largest."""
        first, second = self.logits.topk(2).values.unbind(1)
        return first - second

    @property
    def confidence(self) -> Tensor:
        return self.fidelity + self.margin / 2


class Reject(Model, kind="reject"):
    """A classifier or a `defense` that accepts an image only if its confidence reaches the `threshold`."""

    classifies = True

    def __init__(self, *, defense: Predictor, threshold: float) -> None:
        super().__init__(defense=defense, threshold=threshold)
        self.defense, self.threshold = defense, threshold

    def forward(self, images: Tensor) -> Verdict:
        """Judge images (batch, *image_shape) in [0, 1]."""
        return self.decide(_signals(self.defense, images))

    def decide(self, signals: Signals) -> Verdict:
        """Judge images by what `measure` found of them."""
        return Verdict(signals.logits, torch.minimum(signals.confidence - self.threshold, signals.slack))


@torch.no_grad()
def measure(defense: Predictor, images: Tensor, *, batch_size: int = 1000) -> Signals:
    """Collect the signals of any number of images."""
    batches = [_signals(defense, batch) for batch in images.split(batch_size)]
    return Signals(*map(torch.cat, zip(*batches, strict=True)))


def published_threshold(clean: Signals, labels: Tensor, *, percentile: float, delta: float, gamma: float) -> float:
    """Return (that percentile of the fidelities − delta) + (mean margin of the mistakes − gamma) / 2.

    If the defense makes no mistake on these images, that mean counts as 0.
    """
    margins = clean.margin[clean.logits.argmax(1) != labels]
    mean_margin = margins.mean().item() if len(margins) else 0.0
    return clean.fidelity.quantile(percentile / 100).item() - delta + (mean_margin - gamma) / 2


def threshold_for_rate(clean: Signals, rate: float) -> float:
    """Return the highest threshold that rejects at most the fraction `rate` of these images."""
    if not 0 <= rate < 1:
        raise ValueError(f"rate must be a fraction in [0, 1), got {rate}.")
    answered = clean.confidence[clean.slack >= 0].sort().values
    spare = int(round(rate * len(clean.slack), 6)) - (len(clean.slack) - len(answered))
    if spare < 0:
        raise ValueError(f"The model's own rule already rejects more than {rate:.1%} of the clean images.")
    return answered[spare].item()


def _signals(defense: Predictor, images: Tensor) -> Signals:
    # Going part by part would skip a subclass's `forward`, and any hook.
    if not isinstance(defense, Defense) or alteration(defense):
        logits, slack = as_verdict(defense(images))
        return Signals(logits, logits.new_ones(len(logits)), slack)
    purified, fidelity = defense.purify(images)
    logits, slack = as_verdict(defense.classifier(purified))
    return Signals(logits, fidelity, slack)
