"""Carlini and Wagner's L2 attack: the nearest example, not merely one inside the budget."""

import math
from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor

from aeshield.attacks.attack import OPTIONS, Attack, Search
from aeshield.attacks.objective import GOAL_MET
from aeshield.core.budget import lengths, limits, per_image

_BETAS = (0.9, 0.999)


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class CarliniWagner(Attack):
    """Adam on distance² − c × margin, in `rounds` rounds of `steps` steps that search for each image's c.

    The loop's projection keeps the pixels in range, where the paper changes variables through tanh.
    `learning_rate` is a share of that range.
    """

    stops_at_goal: ClassVar[bool] = False
    steps: PositiveInt = 100
    rounds: PositiveInt = 6
    learning_rate: PositiveFloat = 0.02

    @property
    def moves(self) -> int:
        return self.steps * self.rounds

    def start(self, search: Search) -> Tensor:
        if search.budget.norm != "l2":
            raise ValueError(f"CarliniWagner is an L2 attack, got norm={search.budget.norm!r}. Pass norm='l2'.")
        return search.clean

    def prefer(self, search: Search) -> Tensor:
        value, distance = search.reading.value, lengths(search.budget.unscaled(search.point - search.clean)).flatten()
        return torch.where(value >= GOAL_MET, GOAL_MET + 1 / (1 + distance.double()), value)

    def move(self, search: Search, step: int) -> Tensor:
        memory, point, age = search.memory, search.point, step % self.steps
        if age == 0:
            self._start_round(search, first=step == 0)
        met = search.reading.value >= GOAL_MET
        memory["met"] |= met
        pull = search.budget.unscaled(search.budget.unscaled(point - search.clean))
        slope = 2 * pull - per_image(memory["c"] * ~met, point) * search.gradient
        mean = memory["mean"].lerp_(slope, 1 - _BETAS[0]) / (1 - _BETAS[0] ** (age + 1))
        square = memory["square"].lerp_(slope.square(), 1 - _BETAS[1]) / (1 - _BETAS[1] ** (age + 1))
        rate = self.learning_rate * (1 + math.cos(math.pi * age / self.steps)) / 2
        low, high = limits(search.budget.bounds, point)
        width = torch.as_tensor(high - low).nan_to_num(posinf=1.0)
        return point - rate * width * mean / (square.sqrt() + 1e-12)

    def _start_round(self, search: Search, *, first: bool) -> None:
        memory = search.memory
        if first:
            # For a linear model this c balances the two terms at distance eps, whatever the logits' scale.
            steepness = lengths(search.budget.scaled(search.gradient)).flatten()
            memory["c"] = 2 * search.budget.eps / steepness.masked_fill(steepness == 0, 1)
            memory["low"], memory["high"] = torch.zeros_like(steepness), torch.full_like(steepness, math.inf)
        else:
            memory["low"] = torch.where(memory["met"], memory["low"], memory["c"])
            memory["high"] = torch.where(memory["met"], memory["c"], memory["high"])
            memory["c"] = torch.minimum((memory["low"] + memory["high"]) / 2, 10 * memory["c"])
        memory["met"] = torch.zeros_like(search.reading.finished)
        memory["mean"], memory["square"] = torch.zeros_like(search.point), torch.zeros_like(search.point)
