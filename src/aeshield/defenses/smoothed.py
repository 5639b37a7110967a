"""Randomized smoothing (Cohen, Rosenfeld and Kolter, 2019): any model, asked many times under Gaussian noise."""

from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt, validate_call
from torch import Tensor
from torch.nn.functional import one_hot

from aeshield.core.model import Model, plain_loss
from aeshield.core.progress import bar
from aeshield.core.verdict import Verdict, as_verdict

_AT_ONCE = 2000  # noisy copies in one call of the classifier


class Smoothed(Model, kind="smoothed"):
    """Answers with the class that most noisy copies of an image get, and rejects where the vote is too close.

    The noise is not clipped, so the classifier must take inputs outside their bounds. It should have learned from such
    inputs: `fit` on a smoothed model trains it on them.

    Args:
        classifier: any model from a batch of tensors to logits or a `Verdict`. A rejected copy votes for no class.
        sigma: the noise's standard deviation, in the images' units.
        votes: how many copies an answer takes.
        certifying_votes: how many further copies a radius takes. More allow a larger one.
        confidence: the chance that an accepted answer is the likeliest class, and that a radius is true.
    """

    classifies = True

    @validate_call
    def __init__(
        self,
        *,
        classifier: Any,
        sigma: PositiveFloat,
        votes: PositiveInt = 100,
        certifying_votes: PositiveInt = 1000,
        confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.999,
    ) -> None:
        super().__init__(
            classifier=classifier, sigma=sigma, votes=votes, certifying_votes=certifying_votes, confidence=confidence
        )
        self.classifier, self.sigma, self.confidence = classifier, sigma, confidence
        if 2 * 0.5**votes > 1 - confidence:
            raise ValueError(f"With votes={votes}, not even a unanimous vote has confidence={confidence}. Take more.")

    def forward(self, images: Tensor) -> Verdict:
        """Give each class's share of the votes as its logit. The gradient is that of the mean softmax."""
        from scipy.special import bdtr  # which is slow to import

        counts = self._count(images, self.config["votes"])
        first, second = counts.topk(2).values.unbind(1)
        behind, both = (each.detach().round().long().cpu().numpy() for each in (second, first + second))
        doubt = torch.as_tensor(2 * bdtr(behind, both, 0.5)).to(counts)  # a two-sided binomial test
        lead = (first - second) / self.config["votes"]
        slack = ((1 - self.confidence) / doubt.clamp_min(1e-30)).log() / self.config["votes"]
        return Verdict(counts / self.config["votes"], slack + (lead - lead.detach()))

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return plain_loss(self.classifier, inputs + self.sigma * torch.randn_like(inputs), targets)

    @torch.no_grad()
    def radii(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the L2 radius (batch,) in which the label stays the likeliest class, or 0 where that is not shown."""
        from scipy.special import betaincinv

        total, votes = self.config["certifying_votes"], []
        with bar("certify", total=len(images)) as progress:
            for batch, wanted in zip(images.split(100), labels.split(100), strict=True):
                # The class to test is given, so no votes go into choosing it.
                votes.append(self._count(batch, total).gather(1, wanted[:, None])[:, 0].round().double().cpu())
                progress.update(len(batch))
        count = torch.cat(votes).numpy()
        least = torch.as_tensor(betaincinv(count, total - count + 1, 1 - self.confidence))  # Clopper and Pearson
        return (self.sigma * torch.special.ndtri(least.nan_to_num(0.0).clamp_min(0.5))).to(images)

    def _count(self, images: Tensor, votes: int) -> Tensor:
        """Return how many of so many noisy copies each class gets (batch, classes)."""
        counts: Any = 0
        for some in torch.arange(votes).split(max(_AT_ONCE // max(len(images), 1), 1)):
            copies = images.repeat(len(some), *[1] * (images.ndim - 1))
            verdict = as_verdict(self.classifier(copies + self.sigma * torch.randn_like(copies)))
            soft, classes = verdict.logits.float().softmax(1).nan_to_num(), verdict.predictions
            ballots = one_hot(classes.clamp_min(0), soft.shape[1]) * (verdict.accepted & (classes >= 0))[:, None]
            counts = counts + (ballots + (soft - soft.detach())).unflatten(0, (len(some), len(images))).sum(0)
        return counts
