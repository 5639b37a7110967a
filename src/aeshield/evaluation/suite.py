"""The strong suite: several attacks, each on what the others left."""

from dataclasses import replace

import torch
from torch import Tensor

from aeshield.attacks import APGD, Square
from aeshield.core.budget import Budget, per_image
from aeshield.core.verdict import judge
from aeshield.evaluation.generation import attack_rivals
from aeshield.evaluation.goals import Goal
from aeshield.evaluation.record import Record
from aeshield.evaluation.surrogate import straight_through

_OPENING = APGD(steps=10, random_start=False)
_SCOUT = APGD(steps=15, rivals=9)
_LONG = APGD(steps=100)
_FINALISTS = 2

# A close call has at most this share of its clean margin left.
_CLOSE_CALL = 0.15
_RESTARTS = APGD(steps=50)
_RESTARTED_RIVALS = [0, 0, 0, 0, 1, 1, 2]  # places in the scouts' ranking

_EVASION = APGD(steps=300)  # for answers that are wrong but rejected: the way past both conditions is narrow

_SEARCH_AFRESH = Square(queries=100)
_SEARCH_ROUNDS = (
    Square(queries=100, area=0.02),
    Square(queries=400, area=0.2),
    Square(queries=1400, area=0.2),
    Square(queries=3000, area=0.2),
)


class StrongSuite:
    """Attacks one set of images at growing budgets, and carries each image's worst example along."""

    def __init__(self, goal: Goal, images: Tensor) -> None:
        self._flat = goal.flat_gradients(images)
        if self._flat.any():
            goal = replace(goal, model=straight_through(goal.model))
            self._flat = goal.flat_gradients(images)
        self._goal, self._images = goal, images
        self._clean = judge(goal.model, images)
        self._fooling = Record(goal, Goal.fooling, images)
        self._clean_gaps = self._fooling.gaps
        rejects = goal.targets is None and not self._clean.slack.isposinf().all()
        self._rejection = Record(goal, Goal.rejection, images) if rejects else None
        self.won_without_gradients = 0

    def run(self, budget: Budget) -> Tensor:
        """Return each image's worst example. Budgets must come in increasing order."""
        fooling, rejection = self._fooling, self._rejection
        if budget.eps > 0:
            self._fool(budget)
            if rejection:
                self._force_rejection(rejection, budget)
        if not rejection:
            return fooling.examples.clone()
        only_rejected = rejection.met & (fooling.values <= 0)
        return torch.where(per_image(only_rejected, self._images), rejection.examples, fooling.examples)

    def _fool(self, budget: Budget) -> None:
        record = self._fooling
        record.attack_(_OPENING, budget)
        if self._goal.targets is None:
            rivals = self._goal.likeliest_rivals(self._clean, _SCOUT.rivals)
            ranking = rivals.gather(1, self._attack_rivals(_SCOUT, budget, rivals).argsort(dim=1, descending=True))
            self._attack_rivals(_LONG, budget, ranking[:, :_FINALISTS])
            places = [place % ranking.shape[1] for place in _RESTARTED_RIVALS]
            self._attack_rivals(_RESTARTS, budget, ranking[:, places], self._close_calls())
        else:
            record.attack_(_LONG, budget)
        record.attack_(_LONG, budget, self._close_calls())
        record.attack_(_EVASION, budget, ~record.met & (record.values > 0))
        self._search_without_gradients(record, budget)

    def _close_calls(self) -> Tensor:
        return ~self._fooling.met & (self._fooling.values >= -_CLOSE_CALL * self._clean_gaps)

    def _attack_rivals(self, attack: APGD, budget: Budget, rivals: Tensor, where: Tensor | bool = True) -> Tensor:
        """Attack the classes `rivals` (batch, n) side by side, and return the values reached (batch, n)."""
        rows, values = self._fooling.open_rows(where), torch.zeros_like(rivals, dtype=torch.float64)
        if len(rows):
            goal, images = self._goal.select(rows), self._images[rows]
            examples, values[rows] = attack_rivals(attack, goal, images, budget, rivals[rows])
            self._fooling.offer_(rows, examples)
        return values

    def _force_rejection(self, record: Record, budget: Budget) -> None:
        record.finished |= self._fooling.met
        record.offer_(record.open_rows(), self._fooling.examples[record.open_rows()])
        record.attack_(_OPENING, budget)
        record.attack_(_LONG, budget, start=record.examples)
        self._search_without_gradients(record, budget)

    def _search_without_gradients(self, record: Record, budget: Budget) -> None:
        """Search afresh, then around the best example for as long as that may still reach the goal."""
        met_with_gradients, before = record.met, record.values.clone()
        earned = ~record.met
        record.attack_(_SEARCH_AFRESH, budget, earned)
        left = sum(search.queries for search in _SEARCH_ROUNDS)
        for search in _SEARCH_ROUNDS:
            record.attack_(search, budget, earned, start=record.examples)
            left -= search.queries
            # A search slows down, so an image that the present pace would not break is out of its reach.
            # Where there is no gradient at all, the search is the only evidence, and runs to the end.
            reach = (record.values - before) * left / search.queries
            earned &= ~record.met & (self._flat | (reach > record.gaps))
            before = record.values.clone()
        self.won_without_gradients += int((record.met & ~met_with_gradients).sum())
