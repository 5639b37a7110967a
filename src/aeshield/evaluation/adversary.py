"""Learn from the worst case: PGD's examples (Madry et al.), or a bound on all examples (Gowal et al.)."""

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

    A `proof_weight` trains a network to be proved. It is the share of the logits that comes from their interval bounds
    over the whole budget, and not from PGD's examples (De Palma et al.). At 1 no attack runs.

    `bounds` are the inputs' range, in whose units eps is: by default those given to `fit`, or else (0, 1).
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

    def __post_init__(self) -> None:
        as_bounds(self._range)
        if self.proof_weight and self.norm != "linf":
            raise ValueError("proof_weight is for the norm linf.")

    def within(self, bounds: Bounds) -> Self:
        """Return the same adversary, for inputs in this range."""
        return replace(self, bounds=as_bounds(bounds))

    def loss(self, model: nn.Module, images: Tensor, labels: Tensor, done: float) -> Tensor:
        """Return the loss of a batch under attack, when the share `done` of all steps is behind."""
        budget = Budget(self.eps * (done / self.ramp if done < self.ramp else 1), self.norm, bounds=self._range)
        batches = [self._examples(model, images, labels, budget)] if self.proof_weight < 1 else []
        batches += [images] if self.clean_weight else []
        logits = list(as_verdict(model(torch.cat(batches))).logits.split(len(labels))) if batches else []
        if self.proof_weight:
            bounded = -training_leads(model, images, labels, budget)
            logits = (
                [bounded, *logits]
                if self.proof_weight == 1
                else [logits[0].lerp(bounded, self.proof_weight), *logits[1:]]
            )
        losses = cross_entropy(torch.cat(logits), labels.repeat(len(logits)), reduction="none")
        if self.give_up and done >= self.ramp:
            losses = -torch.expm1(-self.give_up * losses) / self.give_up
        return torch.lerp(losses[: len(labels)].mean(), losses[-len(labels) :].mean(), self.clean_weight)

    def accuracy(self, model: nn.Module, images: Tensor, labels: Tensor) -> float:
        """Return what intervals prove, if they train alone; else what a stronger attack than the short one leaves."""
        if self.proof_weight == 1:
            with torch.no_grad():
                leads = training_leads(model, images, labels, Budget(self.eps, bounds=self._range))
            return ((leads <= 0).sum(1) == 1).double().mean().item()
        attack = APGD(steps=max(20, 2 * self.steps))
        return evaluate(model, images, labels, self.eps, attack=attack, norm=self.norm, bounds=self._range)[0].accuracy

    def _examples(self, model: nn.Module, images: Tensor, labels: Tensor, budget: Budget) -> Tensor:
        attack = PGD(steps=self.steps, step_fraction=self.step_fraction or 2 / self.steps)
        with frozen(model):
            return attack(Goal(model, labels).fooling(attack.loss), images, budget)

    @property
    def _range(self) -> Bounds:
        return UNIT_RANGE if self.bounds is None else self.bounds
