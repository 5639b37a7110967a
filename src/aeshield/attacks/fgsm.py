"""The fast gradient sign method (Goodfellow, Shlens and Szegedy)."""

from typing import ClassVar

from pydantic.dataclasses import dataclass
from torch import Tensor

from aeshield.attacks.attack import OPTIONS, Attack, Loss, Search


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class FGSM(Attack):
    """One step of the whole budget up the gradient."""

    keeps_best: ClassVar[bool] = False
    loss: Loss = "cross_entropy"

    @property
    def moves(self) -> int:
        return 1

    def move(self, search: Search, step: int) -> Tensor:
        return search.point + search.budget.eps * search.budget.steepest(search.gradient)
