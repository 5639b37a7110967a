"""The worst case image by image, over any number of attacks."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from aeshield.attacks.attack import Attack
from aeshield.attacks.objective import GOAL_MET, Objective, Reading, read_all
from aeshield.core.budget import Budget
from aeshield.evaluation.goals import Goal

_CARE = 10  # times the attack's draws


class Record:
    """Each image's best example so far under one objective, with its value and whether it is finished."""

    def __init__(self, goal: Goal, objective: Callable[[Goal], Objective], images: Tensor) -> None:
        self.goal, self.objective, self.images = goal, objective, images
        self.examples = images.clone()
        self.values, _, self.finished = self._read(goal, images)

    @property
    def met(self) -> Tensor:
        return self.values >= GOAL_MET

    @property
    def gaps(self) -> Tensor:
        """How much each value must rise to reach the objective's next tier."""
        return torch.where(self.values > 0, GOAL_MET - self.values, -self.values)

    def attack_(
        self, attack: Attack, budget: Budget, where: Tensor | bool = True, *, start: Tensor | None = None
    ) -> None:
        """Attack the unfinished images that `where` (batch,) marks, from `start` (batch, …) if it is given."""
        rows = self.open_rows(where)
        objective = self.objective(self.goal.select(rows))
        self.offer_(rows, attack(objective, self.images[rows], budget, start=None if start is None else start[rows]))

    def offer_(self, rows: Tensor, candidates: Tensor) -> None:
        """Keep those candidates for the images at `rows` that beat the record."""
        if len(rows):
            values, _, finished = self._read(self.goal.select(rows), candidates)
            better = values > self.values[rows]
            self.examples[rows[better]], self.values[rows[better]] = candidates[better], values[better]
            self.finished[rows] |= finished

    def open_rows(self, where: Tensor | bool = True) -> Tensor:
        """Return the indices of the unfinished images that `where` (batch,) marks."""
        return (~self.finished & where).nonzero()[:, 0]

    def _read(self, goal: Goal, points: Tensor) -> Reading:
        """Among many candidates for a random model, a reading of few draws would pick the luckiest."""
        return read_all(self.objective(replace(goal, draws=goal.draws * (_CARE if goal.draws > 1 else 1))), points)
