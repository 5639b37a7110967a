"""The control that any real attack must beat."""

from typing import ClassVar

import torch
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor

from aeshield.attacks.attack import OPTIONS, Attack, Search


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class RandomNoise(Attack):
    """The best of `tries` perturbations of the whole budget, each in a random direction."""

    uses_gradient: ClassVar[bool] = False
    tries: PositiveInt = 1

    @property
    def moves(self) -> int:
        return self.tries - 1

    def start(self, search: Search) -> Tensor:
        return search.clean + search.budget.eps * search.budget.along(
            search.budget.scaled(torch.randn_like(search.clean))
        )

    def move(self, search: Search, step: int) -> Tensor:
        return self.start(search)
