"""Run an attack that is not ours, and hold its examples to the budget."""

import numpy as np
import torch
from torch import Tensor

from aeshield.attacks.objective import row_batches
from aeshield.core.budget import Budget, per_image
from aeshield.core.verdict import Predictor
from aeshield.intake.data import Array, as_tensor
from aeshield.intake.foreign import AttackFunction
from aeshield.intake.wrappers import Logits

_ROUNDING = 1e-5


def run_function(
    attack: AttackFunction, model: Predictor, images: Tensor, labels: Tensor, targets: Tensor | None, budget: Budget
) -> Tensor:
    """Call the attack on copies of the images, batch by batch, and return whatever it makes of them."""
    # Some of ART's attacks drift into float64.
    plain, examples = Logits(lambda points: model(points.to(images.dtype))), []
    with torch.enable_grad():
        for rows in row_batches(images):
            aimed = {} if targets is None else {"targets": targets[rows]}
            examples.append(_like(attack(plain, images[rows], labels[rows], budget, **aimed), images[rows]))
    return torch.cat(examples)


def confine(examples: Array, images: Tensor, budget: Budget) -> tuple[Tensor, tuple[str, ...]]:
    """Return the examples inside the budget, and a warning if any had left it by more than rounding."""
    examples = _like(examples, images)
    finite = examples.isfinite().flatten(1).all(dim=1)
    inside = budget.project(torch.where(per_image(finite, images), examples, images), around=images)
    rounding = max(_ROUNDING, 2 * torch.finfo(images.dtype).eps) * (images.abs() + budget.eps)
    strayed = ~finite | ((inside - examples).abs() > rounding).flatten(1).any(dim=1)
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
