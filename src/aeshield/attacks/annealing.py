"""Gradient ascent on a blurred objective that slowly comes into focus, for one with many small peaks."""

import math

import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor

from aeshield.attacks.attack import OPTIONS, Search, SteppedAttack

_MOMENTUM = 0.8


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class Annealing(SteppedAttack):
    """Move a centre along the gradients at noisy points around it. The steps and the noise shrink to 0 together.

    Both start as a share of eps: `step_fraction` and `noise`.
    """

    steps: PositiveInt = 100
    step_fraction: PositiveFloat = 1.0
    noise: PositiveFloat = 0.5
    random_start: bool = False

    def move(self, search: Search, step: int) -> Tensor:
        memory, budget = search.memory, search.budget
        size = budget.eps * (1 - step / self.steps)
        memory["heading"] = _MOMENTUM * memory.get("heading", 0) + search.gradient
        ahead = memory.get("centre", search.point) + self.step_fraction * size * budget.steepest(memory["heading"])
        memory["centre"] = centre = search.project(ahead)
        deviation = self.noise * size / (1 if budget.norm == "linf" else math.sqrt(centre[0].numel()))
        return centre.add(budget.scaled(torch.randn_like(centre)), alpha=deviation)
