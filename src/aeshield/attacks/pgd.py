"""Projected gradient ascent (Madry et al.), and its variant with momentum (Dong et al.)."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor

from aeshield.attacks.attack import OPTIONS, Loss, Search, SteppedAttack
from aeshield.core.budget import per_image


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class PGD(SteppedAttack):
    """Equal steps up the gradient: of `step_size`, of `step_fraction` × eps, or else of 2.5 eps / steps."""

    keeps_best: ClassVar[bool] = False
    steps: PositiveInt = 40
    step_size: PositiveFloat | None = None
    step_fraction: PositiveFloat | None = None
    random_start: bool = True
    loss: Loss = "cross_entropy"

    def __post_init__(self) -> None:
        if self.step_size is not None and self.step_fraction is not None:
            raise ValueError("Give step_size or step_fraction, not both.")

    def move(self, search: Search, step: int) -> Tensor:
        size = self.step_size or (self.step_fraction or 2.5 / self.steps) * search.budget.eps
        return search.point.add(search.budget.steepest(self._heading(search)), alpha=size)

    def _heading(self, search: Search) -> Tensor:
        return search.gradient


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class MomentumPGD(PGD):
    """PGD along a running sum of L1-normalised gradients, of which each step keeps the share `decay`."""

    decay: NonNegativeFloat = 1.0

    def _heading(self, search: Search) -> Tensor:
        gradient = search.gradient
        size = gradient.flatten(1).abs().sum(dim=1).clamp_min(torch.finfo(gradient.dtype).tiny)
        search.memory["sum"] = self.decay * search.memory.get("sum", 0) + gradient / per_image(size, gradient)
        return search.memory["sum"]
