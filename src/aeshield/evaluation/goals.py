"""What an attacker wants of a model, as objectives that attacks can climb."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from aeshield.attacks.attack import Loss
from aeshield.attacks.objective import GOAL_MET, Objective, Reading, all_gradients
from aeshield.core.verdict import NO_CLASS, Predictor, Verdict, as_verdict, judge

# An image is left alone only once it is this far past the boundary, relative to its logits. A closer example
# could flip back under the rounding of another batch size.
_CLEARANCE = 1e-4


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
    draws: int = 1

    def select(self, rows: Tensor) -> Self:
        """Return the same goal for some of the images."""
        return replace(self, labels=self.labels[rows], targets=None if self.targets is None else self.targets[rows])

    def answers(self, images: Tensor) -> Verdict:
        """Join the answers of all draws (draws × batch, …). Each is a call, since a model may draw once a batch."""
        verdicts = [as_verdict(self.model(images)) for _ in range(self.draws)]
        return verdicts[0] if self.draws == 1 else Verdict(*map(torch.cat, zip(*verdicts, strict=True)))

    def mean_verdict(self, images: Tensor) -> Verdict:
        return Verdict(*(self._mean(part) for part in self.answers(images)))

    def fooling(self, loss: Loss = "margin", *, rivals: Tensor | None = None) -> Objective:
        """Return the objective. With `rivals` (images, n), row i × n + j pits image i's j-th rival against its label.

        Its value has three tiers: the margin (≤ 0) while the answer is right; (0, 1) while it is wrong but
        rejected, rising with the slack, or fooled in only some draws; and 1 + margin when the goal is met.
        """
        width = 1 if rivals is None else rivals.shape[1]
        wanted = self.labels if self.targets is None else self.targets
        finished = torch.zeros_like(self.labels, dtype=torch.bool)
        multipliers = _Multipliers(len(self.labels) * width, self.labels.device)

        def objective(points: Tensor, rows: Tensor) -> Reading:
            each = rows.repeat(self.draws)
            logits, slack = verdict = self.answers(points)
            classes = wanted[each // width]
            margin = self._margin(logits, classes, None if rivals is None else rivals.flatten()[each])
            height = self._softened(margin, logits) if loss == "margin" else self._cross_entropy(logits, classes)
            rejects = not bool(slack.isposinf().all())
            if rejects and loss == "margin":
                height = height + multipliers.weights[rows] * self._mean(slack.nan_to_num(0.0, 0.0, 0.0))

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
                    multipliers.adapt_(rows, fooled=fooled[: len(rows)], rejected=rejected[: len(rows)])
                if self.stop_early:
                    finished[each[clear] // width] = True
            return Reading(self._over_draws(value), height, finished[rows // width])

        return objective

    def rejection(self) -> Objective:
        """Return the objective of forcing a rejection: −slack, plus 1 once it is met."""

        def objective(points: Tensor, rows: Tensor) -> Reading:
            verdict = self.answers(points)
            depth = -verdict.slack.detach().double().nan_to_num(-1.0)
            value = self._over_draws(depth + GOAL_MET * ~verdict.accepted)
            return Reading(value, -self._mean(verdict.slack), (value > GOAL_MET + _CLEARANCE) & self.stop_early)

        return objective

    def flat_gradients(self, images: Tensor, loss: Loss = "margin") -> Tensor:
        """Tell for each image (batch,) whether a gradient that the loss needs is all zero, NaN or missing."""

        def flat(objective: Objective) -> Tensor:
            return torch.cat([~gradient.flatten(1).any(dim=1) for gradient in all_gradients(objective, images)])

        # Logits and slack are read apart, or either gradient would hide the lack of the other.
        found = flat(replace(self, model=lambda points: as_verdict(self.model(points)).logits).fooling(loss))
        if loss == "margin" and (may_reject := ~judge(self.model, images).slack.isposinf()).any():
            found |= may_reject & flat(self.rejection())
        return found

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
        return self._mean(loss if self.targets is None else -loss)

    def _mean(self, values: Tensor) -> Tensor:
        return values if self.draws == 1 else values.unflatten(0, (self.draws, -1)).mean(dim=0)

    def _softened(self, margins: Tensor, logits: Tensor) -> Tensor:
        """Turn the draws' margins into a smooth chance of being fooled, as its logarithm, in the margins' unit.

        Their mean would go on gaining from draws that are fooled already, and leave the others.
        """
        if self.draws == 1:
            return margins
        margins = margins.view(self.draws, -1)
        unit = (margins.std(dim=0) / 4 + self._mean(logits.std(dim=1)) / 10).detach().nan_to_num(1.0, 1.0) + 1e-30
        return unit * logsigmoid(margins / unit).logsumexp(dim=0)

    def _over_draws(self, values: Tensor) -> Tensor:
        """The goal is met when all draws meet it. Until then, each one that does outranks any margin."""
        if self.draws == 1:
            return values
        share, mean = self._mean((values >= GOAL_MET).double()), self._mean(values)
        return torch.where(share == 1, mean, torch.where(share > 0, share, mean.clamp_max(0.5 / self.draws)))


class _Multipliers:
    """For each row, the Lagrange multiplier that weighs slack against margin.

    No fixed weight does: a high one stalls before a band of rejected small margins, and a low one ignores a
    detector. As in Rprop, its logarithm speeds up while it keeps its direction, so slack may have any scale.
    """

    def __init__(self, count: int, device: torch.device) -> None:
        self.weights = torch.zeros(count, device=device)
        self._steps = torch.zeros(count, device=device)

    def adapt_(self, rows: Tensor, *, fooled: Tensor, rejected: Tensor) -> None:
        """Raise the weight where only a rejection stands in the way, else lower it. It is 0 until the first."""
        weights, last = self.weights[rows], self._steps[rows]
        direction = torch.where(fooled & rejected, 1.0, -1.0)
        steps = direction * (last.abs() * torch.where(direction * last > 0, 1.3, 0.3)).clamp(0.05, 0.85)
        self._steps[rows] = steps * (weights > 0)
        self.weights[rows] = torch.where(weights > 0, (weights * steps.exp()).clamp(1e-6, 1e6), rejected)
