"""The first steps of PGD, which are the same for every budget that they have not yet reached."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from torch import Tensor

from aeshield.attacks import PGD
from aeshield.core.budget import Budget
from aeshield.evaluation.goals import Goal


class Trunk:
    """Walks PGD's path in the widest budget once, and lets each narrower one branch off where its box first binds."""

    def __init__(self, attack: Any, images: Tensor, budgets: Sequence[Budget]) -> None:
        self._attack, self._images, self._widest = attack, images, budgets[-1]
        self._point, self._steps = images, 0

    @staticmethod
    def serves(attack: object, budgets: Sequence[Budget]) -> bool:
        """That takes steps of a fixed size from the clean image, and several L∞ budgets that only grow."""
        is_fixed = type(attack) is PGD and attack.step_size is not None and not attack.random_start
        grows = all(last.eps < wide.eps and replace(last, eps=wide.eps) == wide for last, wide in pairwise(budgets))
        return is_fixed and len(budgets) > 1 and grows and budgets[0].norm == "linf"

    def branch_(self, goal: Goal, budget: Budget) -> Tensor:
        """Return the examples for the next budget."""
        # The step that first leaves the box is shared too, since a search begins by projecting its start.
        shared = min(int(budget.eps / self._attack.step_size) + 1, self._attack.steps)
        self._point, self._steps = self._walk(goal, self._widest, shared - self._steps), shared
        return self._walk(goal, budget, self._attack.steps - shared)

    def _walk(self, goal: Goal, budget: Budget, steps: int) -> Tensor:
        if not steps:
            return budget.project(self._point, around=self._images)
        attack = replace(self._attack, steps=steps)
        return attack(goal.fooling(attack.loss), self._images, budget, start=self._point)
