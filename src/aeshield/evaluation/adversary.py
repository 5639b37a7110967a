"""Learn from the worst case: PGD's examples (Madry et al.), or a bound on all examples (Gowal et al.)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from aeshield.attacks import APGD, PGD
from aeshield.attacks.attack import OPTIONS
from aeshield.certificates.training import training_leads
from aeshield.core.budget import UNIT_RANGE, Bounds, Budget, Norm, as_bounds, as_scale
from aeshield.core.settings import Share
from aeshield.core.verdict import as_verdict
from aeshield.evaluation.driver import evaluate
from aeshield.evaluation.goals import Goal
from aeshield.intake.running import frozen


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class Adversary:
    """Makes `fit` learn from the worst case: it replaces each batch by what a short PGD attack makes of it.

    A model can learn to blunt a short attack. So after each epoch a longer one attacks the validation images, and the
    best epoch is kept.

    Attributes:
        eps: the budget to train for.
        norm: `linf` or `l2`.
        steps: how many steps PGD takes.
        step_fraction: each step's share of eps, by default 2 / steps.
        ramp: the share of training over which the budget grows from 0. A full budget from the start can leave a model
            with one answer for everything.
        clean_weight: the share of the loss that the clean batch keeps.
        give_up: after the ramp, a value q turns the cross-entropy −log p into (1 − p**q) / q (Zhang and Sabuncu). That
            loss is bounded, so a small model does not spend itself on images that it cannot defend.
        proof_weight: trains a network to be proved. It is the share of the logits that comes from their interval
            bounds over the whole budget, and not from PGD's examples (De Palma et al.). At 1 no attack runs, and the
            epoch with the most proved images is kept.
        bounds: the inputs' range, by default that given to `fit`, or else (0, 1).
        scale: each feature's share of the budget, as for `evaluate`.
    """

    eps: PositiveFloat
    norm: Norm = "linf"
    steps: PositiveInt = 5
    step_fraction: PositiveFloat | None = None
    ramp: Share = 0.2
    clean_weight: Share = 0.0
    give_up: Share = 0.0
    proof_weight: Share = 0.0
    bounds: Any = None
    scale: Any = None

    def __post_init__(self) -> None:
        as_bounds(self._range)
        if self.proof_weight and self.norm != "linf":
            raise ValueError("proof_weight is for the norm linf.")

    def within(self, bounds: Bounds, columns: Sequence[Any] | None = None) -> Self:
        """Return the same adversary, for inputs in this range, whose features may have names."""
        return replace(self, bounds=as_bounds(bounds), scale=as_scale(self.scale, columns))

    def loss(self, model: nn.Module, images: Tensor, labels: Tensor, done: float) -> Tensor:
        """Return the loss of a batch under attack, when the share `done` of all steps is behind."""
        budget = self._budget(done / self.ramp if done < self.ramp else 1)
        batches = [self._examples(model, images, labels, budget)] if self.proof_weight < 1 else []
        batches += [images] if self.clean_weight else []
        logits = list(as_verdict(model(torch.cat(batches))).logits.split(len(labels))) if batches else []
        if self.proof_weight:
            bounded = -training_leads(model, images, labels, budget)
            if self.proof_weight < 1:
                bounded = logits.pop(0).lerp(bounded, self.proof_weight)
            logits.insert(0, bounded)
        losses = cross_entropy(torch.cat(logits), labels.repeat(len(logits)), reduction="none")
        if self.give_up and done >= self.ramp:
            losses = -torch.expm1(-self.give_up * losses) / self.give_up
        return torch.lerp(losses[: len(labels)].mean(), losses[-len(labels) :].mean(), self.clean_weight)

    def accuracy(self, model: nn.Module, images: Tensor, labels: Tensor) -> float:
        """Return what intervals prove, if they train alone; else what a stronger attack than the short one leaves."""
        if self.proof_weight == 1:
            with torch.no_grad():
                leads = training_leads(model, images, labels, self._budget(1))
            return ((leads <= 0).sum(1) == 1).double().mean().item()
        attack = APGD(steps=max(20, 2 * self.steps))
        options: dict[str, Any] = dict(attack=attack, norm=self.norm, bounds=self._range, scale=self.scale)
        return evaluate(model, images, labels, self.eps, **options)[0].accuracy

    def _budget(self, share: float) -> Budget:
        return Budget(share * self.eps, self.norm, bounds=self._range, scale=self.scale)

    def _examples(self, model: nn.Module, images: Tensor, labels: Tensor, budget: Budget) -> Tensor:
        attack = PGD(steps=self.steps, step_fraction=self.step_fraction or 2 / self.steps)
        with frozen(model):
            return attack(Goal(model, labels).fooling(attack.loss), images, budget)

    @property
    def _range(self) -> Bounds:
        return UNIT_RANGE if self.bounds is None else self.bounds
