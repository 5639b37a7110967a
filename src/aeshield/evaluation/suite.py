"""The strong suite: several attacks, each on what the others left."""

from dataclasses import replace

import torch
from torch import Tensor

from aeshield.attacks import APGD, Annealing, HopSkipJump, RayS, Square
from aeshield.core.budget import Budget, per_image
from aeshield.core.verdict import judge
from aeshield.evaluation import masking
from aeshield.evaluation.generation import attack_rivals
from aeshield.evaluation.goals import Goal
from aeshield.evaluation.masking import straight_through
from aeshield.evaluation.record import Record
from aeshield.evaluation.substitute import transfer_

_OPENING = APGD(steps=10, random_start=False)
_SCOUT = APGD(steps=15, rivals=9)
_LONG = APGD(steps=100)
_FINALISTS = 2

# A close call has at most this share of its clean margin left.
_CLOSE_CALL = 0.15
_RESTARTS = APGD(steps=50)
_RESTARTED_RIVALS = [0, 0, 0, 0, 1, 1, 2]  # places in the scouts' ranking
_ANNEALINGS = tuple(Annealing(steps=steps) for steps in (150, 300, 600, 1200))
_POLISH = APGD(steps=30, step_fraction=0.1)

_EVASION = APGD(steps=300)  # for answers that are wrong but rejected: the way past both conditions is narrow

_SEARCH_AFRESH = Square(queries=100)
_SEARCH_ROUNDS = (
    Square(queries=100, area=0.02),
    Square(queries=400, area=0.2),
    Square(queries=1400, area=0.2),
    Square(queries=3000, area=0.2),
)

_IMAGES_A_SUBSTITUTE = 500
_DECISION_SEARCHES = {"linf": RayS(), "l2": HopSkipJump()}


class StrongSuite:
    """Attacks one set of images at growing budgets, and carries each image's worst example along."""

    def __init__(self, goal: Goal, images: Tensor, *, jumps: tuple[str, ...]) -> None:
        """`jumps` are the signs that the model hides its scores."""
        self._flat = goal.flat_gradients(images)
        self._signs = masking.flat_gradients(self._flat)
        if self._flat.any():
            goal = replace(goal, model=straight_through(goal.model))
            self._flat = goal.flat_gradients(images)
        self._goal, self._images = goal, images
        self._clean = judge(goal.mean_verdict, images)
        self._jumps = jumps
        self._fooling = Record(goal, Goal.fooling, images)
        self._clean_gaps = self._fooling.gaps
        rejects = goal.targets is None and not self._clean.slack.isposinf().all()
        self._rejection = Record(goal, Goal.rejection, images) if rejects else None
        self._won_by_search = 0

    def run(self, budget: Budget) -> tuple[Tensor, tuple[str, ...]]:
        """Return each image's worst example, and any signs of masking. Budgets must come in increasing order."""
        fooling, rejection = self._fooling, self._rejection
        if budget.eps == 0:
            return self._images.clone(), ()
        self._fool(budget)
        examples = fooling.examples.clone()
        if rejection:
            self._force_rejection(rejection, budget)
            only_rejected = rejection.met & (fooling.values <= 0)
            examples = torch.where(per_image(only_rejected, examples), rejection.examples, examples)
        return examples, self._signs + self._jumps + masking.search_wins(self._won_by_search, len(examples))

    def _fool(self, budget: Budget) -> None:
        record = self._fooling
        record.attack_(_OPENING, budget)
        # With no gradient anywhere, the longer attacks would only repeat their random starts.
        if not (self._flat.all() and torch.equal(record.examples, self._images)):
            self._climb(budget)
        self._search_without_gradients(record, budget)

    def _climb(self, budget: Budget) -> None:
        record = self._fooling
        if self._goal.targets is None:
            rivals = self._goal.likeliest_rivals(self._clean, _SCOUT.rivals)
            ranking = rivals.gather(1, self._attack_rivals(_SCOUT, budget, rivals).argsort(dim=1, descending=True))
            self._attack_rivals(_LONG, budget, ranking[:, :_FINALISTS])
            places = [place % ranking.shape[1] for place in _RESTARTED_RIVALS]
            self._attack_rivals(_RESTARTS, budget, ranking[:, places], self._close_calls())
        else:
            record.attack_(_LONG, budget)
        record.attack_(_LONG, budget, self._close_calls())
        self._anneal(budget)
        record.attack_(_EVASION, budget, ~record.met & (record.values > 0))

    def _anneal(self, budget: Budget) -> None:
        """Behind ReLUs and a narrow code, every restart ends on one of many small peaks.

        Each longer round is for the images that a gain as large as the last round's best would break.
        """
        record, earned = self._fooling, self._close_calls()
        for annealing in _ANNEALINGS:
            if not len(rows := record.open_rows(earned)):
                break
            before = record.values.clone()
            for attack in (annealing, _POLISH):
                record.attack_(attack, budget, earned, start=record.examples)
            gains = (record.values.clamp_max(0) - before) / self._clean_gaps
            earned &= ~record.met & (record.gaps < gains[rows].max() * self._clean_gaps)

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
        """Search by the scores. If they or the gradients are hidden, or that search shows them to be, do without."""
        # A random model that was fooled in some draws may be fooled in all by luck.
        met_with_gradients = record.met if self._goal.draws == 1 else record.values > 0
        if is_masked := bool(self._jumps or masking.flat_gradients(self._flat)):
            self._search_by_decisions(record, budget)
        self._search_by_scores(record, budget)
        if not is_masked:
            self._won_by_search += int((record.met & ~met_with_gradients).sum())
            if masking.search_wins(self._won_by_search, len(self._images)):
                self._search_by_decisions(record, budget)

    def _search_by_decisions(self, record: Record, budget: Budget) -> None:
        starts = record.examples.clone()
        for rows in record.open_rows().split(_IMAGES_A_SUBSTITUTE) if len(record.open_rows()) else ():
            starts[rows] = transfer_(record, budget, rows)
        record.attack_(_DECISION_SEARCHES[budget.norm], budget, ~record.met, start=starts)

    def _search_by_scores(self, record: Record, budget: Budget) -> None:
        """Search afresh, then around the best example for as long as that may still reach the goal."""
        earned, before = ~record.met, record.values.clone()
        record.attack_(_SEARCH_AFRESH, budget, earned)
        left = sum(search.queries for search in _SEARCH_ROUNDS)
        for search in _SEARCH_ROUNDS:
            record.attack_(search, budget, earned, start=record.examples)
            left -= search.queries
            # A search slows down, so an image that the present pace would not break is out of its reach.
            # Where there is no gradient at all it runs to the end, if the scores give it anything to climb.
            reach = (record.values - before) * left / search.queries
            earned &= ~record.met & ((self._flat & (not self._jumps)) | (reach > record.gaps))
            before = record.values.clone()
