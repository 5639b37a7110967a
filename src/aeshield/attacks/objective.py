"""All that an attack sees of a model: one number an image to raise, and its gradient."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor


class Reading(NamedTuple):
    """An objective's answer for a batch of points; each field is (batch,)."""

    value: Tensor  # ranks an image's points: higher is better, and 1 or more meets the goal
    height: Tensor  # what gradients climb: unlike `value`, it has no jumps
    finished: Tensor  # where searching on is pointless


GOAL_MET = 1.0

_BATCH_SIZE = 500

# From points (batch, …) and the rows (batch,) of the attacked images that they belong to.
Objective = Callable[[Tensor, Tensor], Reading]


@torch.enable_grad()
def read_with_gradient(objective: Objective, points: Tensor, rows: Tensor) -> tuple[Reading, Tensor]:
    """Return the reading and its height's gradient, with 0 for entries that are NaN or missing."""
    points = points.detach().requires_grad_()
    reading = objective(points, rows)
    # Sum, not mean: an image's gradient must not depend on the size of its batch.
    height = reading.height.sum()
    gradient = torch.autograd.grad(height, points, allow_unused=True)[0] if height.requires_grad else None
    gradient = torch.zeros_like(points) if gradient is None else gradient.nan_to_num(0.0)
    return reading._replace(height=reading.height.detach()), gradient


@torch.no_grad()
def read_all(objective: Objective, points: Tensor) -> Reading:
    """Read one point for each of the objective's rows, in batches."""
    readings = [objective(points[rows], rows) for rows in row_batches(points)]
    return Reading(*(torch.cat(parts) for parts in zip(*readings, strict=True)))


def all_gradients(objective: Objective, points: Tensor) -> Iterator[Tensor]:
    """Yield the gradients at one point for each of the objective's rows, batch by batch."""
    for rows in row_batches(points):
        yield read_with_gradient(objective, points[rows], rows)[1]


def row_batches(images: Tensor) -> tuple[Tensor, ...]:
    """Split the images' indices into batches whose working set stays in the processor's cache."""
    return torch.arange(len(images), device=images.device).split(_BATCH_SIZE)
