"""Run an attack that is not ours, and hold its examples to the budget."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from aeshield.attacks.inputs import Array, as_tensor
from aeshield.attacks.objective import row_batches
from aeshield.core.budget import Budget, per_image
from aeshield.evaluation.foreign import AttackFunction
from aeshield.evaluation.goals import Goal
from aeshield.evaluation.wrappers import Logits

_ROUNDING = 1e-5


def run_function(attack: AttackFunction, goal: Goal, images: Tensor, budget: Budget) -> Tensor:
    """Call the attack on copies of the images, batch by batch, and return whatever it makes of them."""
    # Some of ART's attacks drift into float64.
    model, examples = Logits(lambda points: goal.model(points.to(images.dtype))), []
    with _other_generators_seeded(), torch.enable_grad():
        for rows in row_batches(images):
            targets = {} if goal.targets is None else {"targets": goal.targets[rows]}
            examples.append(_like(attack(model, images[rows], goal.labels[rows], budget, **targets), images[rows]))
    return torch.cat(examples)


def confine(examples: Array, images: Tensor, budget: Budget) -> tuple[Tensor, tuple[str, ...]]:
    """Return the examples inside the budget, and a warning if any had left it by more than rounding."""
    examples = _like(examples, images)
    finite = examples.isfinite().flatten(1).all(dim=1)
    inside = budget.project(torch.where(per_image(finite, images), examples, images), around=images)
    strayed = ~finite | ((inside - examples).abs() > _ROUNDING * (images.abs() + budget.eps)).flatten(1).any(dim=1)
    warning = (
        f"The attack left its budget or the range on {int(strayed.sum())} of {len(images)} images at eps "
        f"{budget.eps:g}. Those examples were projected back first, so the true accuracy may be lower."
    )
    return inside, (warning,) if strayed.any() else ()


def _like(examples: Array, images: Tensor) -> Tensor:
    found = tuple(examples.shape) if isinstance(examples, Tensor | np.ndarray) else type(examples).__name__
    if found != tuple(images.shape):
        raise ValueError(f"The attack must return one array of examples, of shape {tuple(images.shape)}, got {found}.")
    return as_tensor(examples, name="examples").detach().to(images)


@contextmanager
def _other_generators_seeded() -> Iterator[None]:
    """Seed NumPy's and Python's global generators, which Foolbox and ART draw from, from torch's."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    seed = int(torch.randint(2**31, ()))
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
