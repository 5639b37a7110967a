"""Attacks that need only a model's decision: they find an example at any distance, and then bring it closer."""

import math
from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor

from aeshield.attacks.attack import OPTIONS, Attack, Search
from aeshield.attacks.objective import GOAL_MET, Objective
from aeshield.core.budget import Norm, per_image

_LADDER = [1.5**rung for rung in range(12)]  # radii, over eps
_RANDOM_STARTS = 20
_HALVINGS = 7
_MOST_VALUES = 2**22  # in one call of the model

_PROBES, _SHARE_AT_BOUNDS = 100, 0.15
_SPREAD, _LIFT = 0.1, 0.005  # shares of the radius: the length of a probe's noise, and the pace of its lift
_STRIDES = (0.03, 0.08, 0.2, 0.5)


class Rays:
    """For each image, the direction of length 1 in which the goal is met soonest, and the radius at which it is."""

    def __init__(self, objective: Objective, search: Search) -> None:
        self._objective, self._search, self.budget = objective, search, search.budget
        self.directions = torch.zeros_like(search.clean)
        self.radii = search.clean.new_full((len(search.clean),), math.inf)
        self.queries = 0.0  # that each open image has had, on average

    @property
    def open(self) -> Tensor:
        """The indices of the images whose example lies outside the budget."""
        return ((self.radii > self.budget.eps) & self.radii.isfinite()).nonzero()[:, 0]

    def points(self, which: Tensor | slice, directions: Tensor, radii: Tensor) -> Tensor:
        return self.budget.clipped_(torch.addcmul(self._search.clean[which], directions, per_image(radii, directions)))

    def heading(self, offsets: Tensor, which: Tensor | slice = slice(None)) -> Tensor:
        """Return directions of length 1, with no part of it wasted on a pixel that is at its bound."""
        clean = self._search.clean[which]
        if self.budget.norm == "l2":
            return self.budget.along(offsets * (self.budget.clipped_(clean + offsets) != clean))
        at_bound = torch.where(self.budget.clipped_(clean - 1) == clean, -1, 1)
        return self.budget.along(torch.where(offsets == 0, at_bound, offsets))

    def meets(self, which: Tensor, points: Tensor) -> Tensor:
        """Ask the model whether each of `points` meets the goal of its image in `which`."""
        if not len(which):
            return which.bool()
        self.queries += len(which) / max(len(self.open), len(which.unique()))
        return self._objective(points, self._search.rows[which]).value >= GOAL_MET

    def offer_(self, which: Tensor, directions: Tensor, radii: Tensor) -> Tensor:
        """Keep the directions that meet the goal within `radii`, find how soon they do, and tell which those are."""
        met = self.meets(which, self.points(which, directions, radii))
        which, directions, high = which[met], directions[met], radii[met]
        if len(which):
            low = torch.full_like(high, self.budget.eps)
            high = torch.where(self.meets(which, self.points(which, directions, low)), low, high)
            for _ in range(_HALVINGS):
                middle = (low + high) / 2
                nearer = self.meets(which, self.points(which, directions, middle))
                low, high = torch.where(nearer, low, middle), torch.where(nearer, middle, high)
            self.directions[which], self.radii[which] = directions, high
        return met

    def start_(self, directions: Tensor) -> None:
        """Go out along these directions until the goal is met, as far as that could beat what is known."""
        for rung in _LADDER:
            which = (self.radii > rung * self.budget.eps).nonzero()[:, 0]
            self.offer_(which, directions[which], torch.full_like(self.radii[which], rung * self.budget.eps))


class DecisionAttack(Attack):
    """Its queries leave the budget, and its examples do not. It stops at about `queries` for each image."""

    uses_gradient: ClassVar[bool] = False
    norm: ClassVar[Norm]
    queries: int

    def start(self, search: Search) -> Tensor:
        if search.budget.norm != self.norm:
            raise ValueError(f"{type(self).__name__} needs norm={self.norm!r}, got {search.budget.norm!r}.")
        return search.clean

    def improve(self, rays: Rays) -> Iterator[None]:
        """Shorten the open rays, and yield after each step."""
        raise NotImplementedError

    def _climb(self, objective: Objective, search: Search, examples: Tensor) -> None:
        rays, budget, clean = Rays(objective, search), search.budget, search.clean
        rays.radii[objective(clean, search.rows).value >= GOAL_MET] = 0
        if not torch.equal(search.point, clean):
            rays.start_(rays.heading(search.point - clean))
        for attempt in range(_RANDOM_STARTS):
            if attempt > 1 and rays.radii.isfinite().all():
                break
            # Other images lie beyond some boundary, wherever noise may lead.
            rays.start_(
                rays.heading(
                    budget.scaled(torch.randn_like(clean)) if attempt % 2 else clean.roll(1 + attempt, 0) - clean
                )
            )
        rays.queries, steps = 0, self.improve(rays)
        while len(rays.open) and rays.queries < self.queries:
            next(steps)
        examples[search.rows] = search.project(
            rays.points(slice(None), rays.directions, rays.radii.clamp_max(budget.eps))
        )


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class RayS(DecisionAttack):
    """Chen and Gu's L∞ search: flip the signs of one block of pixels at a time, in ever smaller blocks."""

    norm: ClassVar[Norm] = "linf"
    queries: PositiveInt = 5000

    def improve(self, rays: Rays) -> Iterator[None]:
        pixels = torch.arange(rays.directions[0].numel())
        while True:
            for level in range((len(pixels) - 1).bit_length() + 1):
                for block in pixels.tensor_split(min(2**level, len(pixels))):
                    which = rays.open
                    directions = rays.directions[which]
                    directions.view(len(which), -1)[:, block] *= -1
                    # A little nearer, or a flip that changes nothing would cost a bisection.
                    rays.offer_(
                        which, directions, rays.radii[which] - (rays.radii[which] - rays.budget.eps) / 2**_HALVINGS
                    )
                    yield


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class HopSkipJump(DecisionAttack):
    """Chen, Jordan and Wainwright's L2 search: estimate the boundary's normal from noise, and turn towards it.

    Noise on pixels at their bounds can only go one way, which would put every probe on the same side. So few of them
    get any, and the probes are lifted along the ray until half of them meet the goal.
    """

    norm: ClassVar[Norm] = "l2"
    queries: PositiveInt = 5000

    def improve(self, rays: Rays) -> Iterator[None]:
        lifts = torch.zeros_like(rays.radii)
        while True:
            which = rays.open
            directions = rays.directions[which]
            normals, hits = _probe(rays, which, lifts[which])
            lifts[which] += _LIFT * (0.5 - hits)
            for stride in _STRIDES:
                rays.offer_(which, rays.heading(directions + stride * normals, which), rays.radii[which])
            yield


def _probe(rays: Rays, which: Tensor, lifts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the direction (batch, …) across each ray in which noise meets the goal most, and how often it does."""
    directions, radii, budget = rays.directions[which], rays.radii[which], rays.budget
    across = budget.unscaled(budget.unscaled(directions))  # an offset's product with it is its length along the ray
    boundary = rays.points(which, directions, radii)
    deviations = per_image(radii, boundary) * _SPREAD / math.sqrt(boundary[0].numel())
    lifted = boundary + directions * per_image(lifts * radii, boundary)
    sums, products, hits = torch.zeros_like(boundary), torch.zeros_like(boundary), torch.zeros_like(deviations)
    for copies in torch.arange(_PROBES).split(max(1, _MOST_VALUES // boundary.numel())):
        noise = torch.randn(len(copies), *boundary.shape).to(boundary) * deviations
        noise *= (directions != 0) | (torch.rand_like(noise) < _SHARE_AT_BOUNDS)
        asked = budget.clipped_(budget.scaled(noise.flatten(0, 1)).view_as(noise).add_(boundary).flatten(0, 1))
        noise = asked.view_as(noise) - boundary
        noise -= directions * (noise * across).flatten(2).sum(2).view(-1, *deviations.shape)
        met = rays.meets(which.repeat(len(copies)), budget.clipped_((lifted + noise).flatten(0, 1)))
        met = met.view(-1, *deviations.shape)
        sums, products, hits = sums + noise.sum(0), products + (noise * met).sum(0), hits + met.sum(0)
    return budget.along(products - sums * hits / _PROBES), hits.flatten() / _PROBES
