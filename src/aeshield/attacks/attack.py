"""The one attack loop. An attack only says where to start and where to go next."""

import math
from typing import ClassVar, Literal

import torch
from pydantic import ConfigDict
from torch import Tensor

from aeshield.attacks.objective import Objective, Reading, read_with_gradient, row_batches
from aeshield.core.budget import Budget, moved

Loss = Literal["cross_entropy", "margin"]

OPTIONS = ConfigDict(extra="forbid", allow_inf_nan=False)


class Search:
    """The state of an attack on a batch. Every tensor, those in `memory` too, has one row an image."""

    point: Tensor
    reading: Reading
    gradient: Tensor

    def __init__(self, clean: Tensor, rows: Tensor, budget: Budget) -> None:
        self.clean = clean
        self.rows = rows
        self.budget = budget
        self.best = clean.clone()
        self.best_value = torch.full((len(clean),), -math.inf, dtype=torch.float64, device=clean.device)
        self.memory: dict[str, Tensor] = {}
        self._low, self._high = budget.box(clean)

    def project(self, candidate: Tensor) -> Tensor:
        if self.budget.norm == "linf":
            return candidate.clamp(self._low, self._high)
        return self.budget.project(candidate, around=self.clean)

    def keep_(self, kept: Tensor) -> None:
        """Drop all images but those at the indices `kept`."""
        for store in (vars(self), self.memory):
            store.update({name: held.index_select(0, kept) for name, held in store.items() if isinstance(held, Tensor)})
        self.reading = Reading(*(field[kept] for field in self.reading))


class Attack:
    """The base of all attacks. A subclass says how many `moves` it makes, and proposes each `move`.

    A move sees the `search`: its `clean` images, its present `point`, the `gradient` there and the `best` point so far.
    The objective includes a defense's slack. The shared loop projects each move into the budget, keeps the best point
    and drops finished images, so keep any state for each image in `search.memory`. Set `uses_gradient = False` for a
    search without gradients. Randomness comes from torch's global generator.
    """

    uses_gradient: ClassVar[bool] = True
    # The classic attacks are defined by their last iterate; the others return the best one that they met.
    keeps_best: ClassVar[bool] = True
    stops_at_goal: ClassVar[bool] = True
    # These two tell the caller which objective to pass.
    loss: Loss = "margin"
    rivals: int = 0

    def __call__(self, objective: Objective, images: Tensor, budget: Budget, *, start: Tensor | None = None) -> Tensor:
        """Return an example for each of `images` (batch, …), searching from `start` if it is given."""
        if images.itemsize < 4:
            return self._in_float32(objective, images, budget, start)
        examples = images.clone()
        with torch.no_grad():
            for rows in row_batches(images) if len(images) else ():
                search = Search(images[rows], rows, budget)
                search.point = search.project(self.start(search) if start is None else start[rows])
                self._climb(objective, search, examples)
        return examples

    @property
    def moves(self) -> int:
        """How many times the loop calls `move`."""
        raise NotImplementedError

    def start(self, search: Search) -> Tensor:
        """Propose the first point."""
        return search.clean

    def move(self, search: Search, step: int) -> Tensor:
        """Propose the next point, which the loop projects."""
        raise NotImplementedError

    def prefer(self, search: Search) -> Tensor:
        """Rank the present points: the loop keeps each image's highest."""
        return search.reading.value

    def _in_float32(self, objective: Objective, images: Tensor, budget: Budget, start: Tensor | None) -> Tensor:
        """Half-precision floats would swallow small steps, so only what the model sees is rounded to them."""

        def rounded(points: Tensor, rows: Tensor | slice) -> Tensor:
            return moved(images[rows], points.detach() - images[rows]) + (points - points.detach()).to(images.dtype)

        start = None if start is None else start.float()
        found = self(lambda points, rows: objective(rounded(points, rows), rows), images.float(), budget, start=start)
        return rounded(found, slice(None))

    def _climb(self, objective: Objective, search: Search, examples: Tensor) -> None:
        for step in range(self.moves):
            self._read(objective, search, with_gradient=self.uses_gradient)
            if self.keeps_best and self.stops_at_goal and self._worth_dropping(search):
                examples[search.rows] = search.best
                search.keep_((~search.reading.finished).nonzero()[:, 0])
                if not len(search.rows):
                    return
            search.point = search.project(self.move(search, step))
        if self.keeps_best:
            self._read(objective, search, with_gradient=False)
        examples[search.rows] = search.best if self.keeps_best else search.point

    def _worth_dropping(self, search: Search) -> bool:
        # Dropping copies the whole state, so it waits until that pays.
        return 16 * int(search.reading.finished.sum()) >= len(search.rows)

    def _read(self, objective: Objective, search: Search, *, with_gradient: bool) -> None:
        if with_gradient:
            search.reading, search.gradient = read_with_gradient(objective, search.point, search.rows)
        else:
            search.reading = objective(search.point, search.rows)
        if self.keeps_best:
            value = self.prefer(search)
            # Ties move on, so that a search can cross a plateau.
            better = (value >= search.best_value).nonzero()[:, 0]
            search.best.index_copy_(0, better, search.point.index_select(0, better))
            search.best_value = torch.fmax(search.best_value, value)


class SteppedAttack(Attack):
    """An attack of `steps` moves, from a random point of the budget if `random_start` is set."""

    steps: int
    random_start: bool

    @property
    def moves(self) -> int:
        return self.steps

    def start(self, search: Search) -> Tensor:
        return search.budget.sample(search.clean) if self.random_start else search.clean
