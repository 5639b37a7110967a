"""What an attacker wants of a model, as objectives that attacks can climb."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from aeshield.attacks.attack import Loss
from aeshield.attacks.objective import GOAL_MET, Objective, Reading
from aeshield.core.verdict import NO_CLASS, Predictor, Verdict, as_verdict

# An image is left alone only once it is this far past the boundary, relative to its logits. A closer example
# could flip back under the rounding of another batch size.
_CLEARANCE = 1e-4
_WEIGHT_GROWTH = 1.5
_WEIGHT_RANGE = (1e-8, 1e8)


@dataclass(frozen=True)
class Goal:
    """An accepted answer that is not the label, or that is the target if there are `targets`.

    With `stop_early`, an image is finished as soon as the goal is met. That does not suit examples meant for
    another model or another random draw, which should be as far past the boundary as they can get.
    """

    model: Predictor
    labels: Tensor
    targets: Tensor | None = None
    stop_early: bool = False

    def select(self, rows: Tensor) -> Self:
        """Return the same goal for some of the images."""
        return replace(self, labels=self.labels[rows], targets=None if self.targets is None else self.targets[rows])

    def fooling(self, loss: Loss = "margin", *, rivals: Tensor | None = None) -> Objective:
        """Return the objective. With `rivals` (images, n), row i × n + j pits image i's j-th rival against its label.

        Its value has three tiers: the margin (≤ 0) while the answer is right; (0, 1) while it is wrong but
        rejected, rising with the slack; and 1 + margin when the goal is met.
        """
        width = 1 if rivals is None else rivals.shape[1]
        finished = torch.zeros_like(self.labels, dtype=torch.bool)
        weights = torch.ones(len(self.labels) * width, device=self.labels.device)

        def objective(points: Tensor, rows: Tensor) -> Reading:
            owners = rows // width
            verdict = as_verdict(self.model(points))
            logits, slack = verdict
            classes = (self.labels if self.targets is None else self.targets)[owners]
            margin = self._margin(logits, classes, None if rivals is None else rivals.flatten()[rows])
            height = margin if loss == "margin" else self._cross_entropy(logits, classes)
            rejects = not bool(slack.isposinf().all())
            if rejects and loss == "margin":
                height = height + weights[rows] * slack.clamp_max(0)

            with torch.no_grad():
                predictions = verdict.predictions
                fooled = predictions != classes if self.targets is None else predictions == classes
                lead = margin.double().nan_to_num(0.0)
                value = torch.where(fooled, GOAL_MET + lead.clamp_min(0), lead)
                clear = fooled & ((lead > _CLEARANCE * logits.abs().amax(dim=1)) | (predictions == NO_CLASS))
                if rejects:
                    rejected = ~verdict.accepted
                    nearness = 1 / (1 - slack.double().nan_to_num(-math.inf))
                    value = torch.where(fooled & rejected, nearness, value)
                    clear &= slack > _CLEARANCE
                    # A Lagrange multiplier. No fixed weight does: a high one stalls before a band of rejected
                    # small margins, and a low one ignores a detector.
                    growth = torch.where(fooled, _WEIGHT_GROWTH, 1 / _WEIGHT_GROWTH) ** rejected
                    weights[rows] = (weights[rows] * growth).clamp(*_WEIGHT_RANGE)
                if self.stop_early:
                    finished[owners[clear]] = True
            return Reading(value, height, finished[owners])

        return objective

    def rejection(self) -> Objective:
        """Return the objective of forcing a rejection: −slack, plus 1 once it is met."""

        def objective(points: Tensor, rows: Tensor) -> Reading:
            verdict = as_verdict(self.model(points))
            depth = -verdict.slack.detach().double().nan_to_num(-1.0)
            return Reading(depth + GOAL_MET * ~verdict.accepted, -verdict.slack, (depth > _CLEARANCE) & self.stop_early)

        return objective

    def likeliest_rivals(self, verdict: Verdict, count: int) -> Tensor:
        """Return each image's wrong classes (images, ≤ count), from the highest logit down."""
        others = verdict.logits.nan_to_num().scatter(1, self.labels[:, None], -math.inf)
        return others.topk(min(count, others.shape[1] - 1), dim=1).indices

    def _margin(self, logits: Tensor, classes: Tensor, rivals: Tensor | None) -> Tensor:
        own = logits.gather(1, classes[:, None])[:, 0]
        if rivals is not None:
            return logits.gather(1, rivals[:, None])[:, 0] - own
        other = logits.scatter(1, classes[:, None], -math.inf).max(dim=1).values
        return other - own if self.targets is None else own - other

    def _cross_entropy(self, logits: Tensor, classes: Tensor) -> Tensor:
        loss = cross_entropy(logits, classes, reduction="none")
        return loss if self.targets is None else -loss
