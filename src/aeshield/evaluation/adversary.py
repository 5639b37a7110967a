"""Adversarial training (Madry et al.): learn from PGD's examples, and be judged by a stronger attack."""

from dataclasses import replace
from typing import Any, Self

import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from aeshield.attacks import APGD, PGD
from aeshield.attacks.attack import OPTIONS
from aeshield.core.budget import UNIT_RANGE, Bounds, Budget, Norm, as_bounds
from aeshield.core.settings import Share
from aeshield.core.verdict import as_verdict
from aeshield.evaluation.driver import evaluate
from aeshield.evaluation.goals import Goal
from aeshield.intake.running import frozen


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class Adversary:
    """Replaces each batch by what `steps` of PGD make of it, each of `step_fraction` × eps (by default 2 / steps).

    The budget grows from 0 to `eps` over the first `ramp` of training, since a full one from the start can leave a
    model with one answer for everything. The clean batch keeps the share `clean_weight` of the loss.

    After the ramp, a `give_up` of q turns the cross-entropy −log p into (1 − p**q) / q (Zhang and Sabuncu). That loss
    is bounded, so a small model does not spend itself on images that it cannot defend.

    `bounds` are the inputs' range, in whose units eps is: by default those given to `fit`, or else (0, 1).
    """

    eps: PositiveFloat
    norm: Norm = "linf"
    steps: PositiveInt = 5
    step_fraction: PositiveFloat | None = None
    ramp: Share = 0.2
    clean_weight: Share = 0.0
    give_up: Share = 0.0
    bounds: Any = None

    def __post_init__(self) -> None:
        as_bounds(self._range)

    def within(self, bounds: Bounds) -> Self:
        """Return the same adversary, for inputs in this range."""
        return replace(self, bounds=as_bounds(bounds))

    def loss(self, model: nn.Module, images: Tensor, labels: Tensor, done: float) -> Tensor:
        """Return the loss of a batch under attack, when the share `done` of all steps is behind."""
        attack = PGD(steps=self.steps, step_fraction=self.step_fraction or 2 / self.steps)
        budget = Budget(self.eps * (done / self.ramp if done < self.ramp else 1), self.norm, bounds=self._range)
        with frozen(model):
            examples = attack(Goal(model, labels).fooling(attack.loss), images, budget)
        inputs = torch.cat([examples, images]) if self.clean_weight else examples
        logits = as_verdict(model(inputs)).logits
        losses = cross_entropy(logits, labels.repeat(len(inputs) // len(labels)), reduction="none")
        if self.give_up and done >= self.ramp:
            losses = -torch.expm1(-self.give_up * losses) / self.give_up
        return torch.lerp(losses[: len(labels)].mean(), losses[-len(labels) :].mean(), self.clean_weight)

    def accuracy(self, model: nn.Module, images: Tensor, labels: Tensor) -> float:
        """Return what a stronger attack leaves. A model can learn to blunt the short one without being robust."""
        attack = APGD(steps=max(20, 2 * self.steps))
        return evaluate(model, images, labels, self.eps, attack=attack, norm=self.norm, bounds=self._range)[0].accuracy

    @property
    def _range(self) -> Bounds:
        return UNIT_RANGE if self.bounds is None else self.bounds
