"""The strong suite: several attacks, each on what the others left, and the worst case image by image."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from aeshield.attacks import APGD, Attack, Square
from aeshield.attacks.objective import GOAL_MET, Objective, all_gradients, read_all
from aeshield.core.budget import Budget, per_image
from aeshield.evaluation.generation import attack_rivals
from aeshield.evaluation.goals import Goal
from aeshield.evaluation.scoring import judge
from aeshield.evaluation.surrogate import straight_through

_OPENING = APGD(steps=10, random_start=False)
_SCOUT = APGD(steps=20, rivals=9)
_FINAL = APGD(steps=100, rivals=2)
_SQUARE_TRIAL = Square(queries=150)
_SQUARE_FULL = Square(queries=5000)


class StrongSuite:
    """Attacks one set of images at growing budgets, and carries each image's worst example along."""

    def __init__(self, goal: Goal, images: Tensor) -> None:
        self._images = images
        self._flat = flat_gradients(goal, images)
        self._goal = replace(goal, model=straight_through(goal.model)) if self._flat.any() else goal
        self._fooling = _Record(self._goal, Goal.fooling, images)
        rejects = not judge(goal.model, images).slack.isposinf().all()
        self._rejection = _Record(self._goal, Goal.rejection, images) if rejects and goal.targets is None else None
        self.won_without_gradients = 0

    def run(self, budget: Budget) -> Tensor:
        """Return each image's worst example. Budgets must come in increasing order."""
        if budget.eps > 0:
            self._fool(budget)
            if self._rejection:
                self._force_rejection(self._rejection, budget)
        if not self._rejection:
            return self._fooling.examples.clone()
        only_rejected = (self._fooling.values < GOAL_MET) & (self._rejection.values >= GOAL_MET)
        return torch.where(per_image(only_rejected, self._images), self._rejection.examples, self._fooling.examples)

    def _fool(self, budget: Budget) -> None:
        record = self._fooling
        record.attack(_OPENING, budget, record.open_rows)
        if self._goal.targets is None:
            self._class_by_class(budget, record.open_rows)
        record.attack(_FINAL, budget, record.open_rows)
        self._search_without_gradients(record, budget)

    def _class_by_class(self, budget: Budget, rows: Tensor) -> None:
        """Try each wrong class briefly, then the most promising ones at length."""
        if not len(rows):
            return
        goal, images = self._goal.select(rows), self._images[rows]
        rivals = goal.likeliest_rivals(judge(goal.model, images), _SCOUT.rivals)
        values = self._attack_rivals(_SCOUT, budget, rows, rivals)
        finalists = rivals.gather(1, values.topk(min(_FINAL.rivals, rivals.shape[1]), dim=1).indices)
        left = ~self._fooling.finished[rows]
        if left.any():
            self._attack_rivals(_FINAL, budget, rows[left], finalists[left])

    def _attack_rivals(self, attack: Attack, budget: Budget, rows: Tensor, rivals: Tensor) -> Tensor:
        examples, values = attack_rivals(attack, self._goal.select(rows), self._images[rows], budget, rivals)
        self._fooling.offer(rows, examples[torch.arange(len(rows)), values.argmax(dim=1)])
        return values

    def _force_rejection(self, record: "_Record", budget: Budget) -> None:
        record.finished |= self._fooling.values >= GOAL_MET
        record.offer(record.open_rows, self._fooling.examples[record.open_rows])
        record.attack(_OPENING, budget, record.open_rows)
        record.attack(_FINAL, budget, record.open_rows, start=self._fooling.examples)
        self._search_without_gradients(record, budget)

    def _search_without_gradients(self, record: "_Record", budget: Budget) -> None:
        """Give every image a short search, and the full one where gradients have shown themselves no better."""
        rows = record.open_rows
        with_gradients = record.values[rows]
        trial = record.attack(_SQUARE_TRIAL, budget, rows)
        earned = trial > with_gradients
        if ((trial >= GOAL_MET) & (with_gradients < GOAL_MET)).any():
            earned[:] = True
        earned |= flat_gradients(self._goal.select(rows), self._images[rows]) if len(rows) else False
        record.attack(_SQUARE_FULL, budget, rows[earned & ~record.finished[rows]])
        self.won_without_gradients += int(((record.values[rows] >= GOAL_MET) & (with_gradients < GOAL_MET)).sum())


def flat_gradients(goal: Goal, images: Tensor) -> Tensor:
    """Tell for each image (batch,) whether its margin's gradient is all zero, NaN or missing."""
    return torch.cat([~gradient.flatten(1).any(dim=1) for gradient in all_gradients(goal.fooling(), images)])


class _Record:
    """Each image's best example so far, for one objective."""

    def __init__(self, goal: Goal, objective: Callable[[Goal], Objective], images: Tensor) -> None:
        self._goal, self._objective, self._images = goal, objective, images
        self.examples = images.clone()
        self.values, _, self.finished = read_all(objective(goal), images)

    @property
    def open_rows(self) -> Tensor:
        return (~self.finished).nonzero()[:, 0]

    def attack(self, attack: Attack, budget: Budget, rows: Tensor, *, start: Tensor | None = None) -> Tensor:
        """Attack the images at `rows`, and return the values reached."""
        objective = self._objective(self._goal.select(rows))
        return self.offer(
            rows, attack(objective, self._images[rows], budget, start=None if start is None else start[rows])
        )

    def offer(self, rows: Tensor, candidates: Tensor) -> Tensor:
        """Keep the candidates that beat the record, and return the values of all."""
        if not len(rows):
            return self.values[rows]
        values, _, finished = read_all(self._objective(self._goal.select(rows)), candidates)
        better = values > self.values[rows]
        self.examples[rows[better]], self.values[rows[better]] = candidates[better], values[better]
        self.finished[rows] |= finished
        return values
