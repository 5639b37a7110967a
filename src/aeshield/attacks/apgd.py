"""Auto-PGD (Croce and Hein): momentum, and a step size that each image halves when it stalls."""

from functools import cache

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor

from aeshield.attacks.attack import OPTIONS, Loss, Search, SteppedAttack
from aeshield.core.budget import per_image

_MOMENTUM = 0.25
_RISING_SHARE = 0.75


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class APGD(SteppedAttack):
    """APGD, from a step of `step_fraction` × eps. `rivals=n` attacks the n likeliest wrong classes one by one."""

    steps: PositiveInt = 100
    step_fraction: PositiveFloat = 2.0
    random_start: bool = True
    rivals: NonNegativeInt = 0
    loss: Loss = "margin"

    def move(self, search: Search, step: int) -> Tensor:
        memory, value = search.memory, search.reading.value
        if step == 0:
            memory["size"] = torch.full_like(value, self.step_fraction * search.budget.eps, dtype=search.point.dtype)
            memory["rises"] = torch.zeros_like(value)
            memory["halved"] = torch.ones_like(value, dtype=torch.bool)
            memory["checked_best"] = memory["value"] = value
        memory["rises"] += value > memory["value"]
        memory["value"] = value

        point, direction = search.point, search.budget.steepest(search.gradient)
        if period := _checkpoints(self.steps).get(step):
            # A stalled image spends this move on going back to its best point, which saves storing that gradient.
            moving = per_image(~self._halve_stalled(search, period), point)
            point, direction = torch.where(moving, point, search.best), direction * moving
            memory["previous"] = torch.where(moving, memory["previous"], search.best)

        ahead = torch.addcmul(point, direction, per_image(memory["size"], point))
        if step > 0:
            ahead = search.project(ahead).lerp_(point.lerp(memory["previous"], -1), _MOMENTUM)
        memory["previous"] = point
        return ahead

    def _halve_stalled(self, search: Search, period: int) -> Tensor:
        memory = search.memory
        oscillates = memory["rises"] < _RISING_SHARE * period
        stalled = oscillates | (~memory["halved"] & (search.best_value <= memory["checked_best"]))
        memory["size"] = torch.where(stalled, memory["size"] / 2, memory["size"])
        memory["halved"], memory["checked_best"] = stalled, search.best_value
        memory["rises"].zero_()
        return stalled


@cache
def _checkpoints(steps: int) -> dict[int, int]:
    """Map each step at which progress is checked to the number of steps since the last check."""
    checkpoints, step, share = {}, 0, 0.22
    while step < steps:
        period = max(round(share * steps), 3)
        step += period
        checkpoints[step] = period
        share = max(share - 0.03, 0.06)
    return checkpoints
