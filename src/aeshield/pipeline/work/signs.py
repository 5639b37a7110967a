"""FGSM's examples rebuilt from stored signs, and the noisy training set that a denoiser makes of them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from aeshield.core.budget import Budget


def step_by_signs(clean: Tensor, signs: Tensor, budget: Budget) -> Tensor:
    # Not `budget.project`: a step of ±eps is inside the ball already, and this runs on a thousand whole test sets.
    attacked = budget.scaled(signs.float()).mul_(budget.eps).add_(clean)
    return attacked.clamp_(0, 1) if budget.clip else attacked


def noisy_training_set(clean: Tensor, signs: Tensor, eps: Sequence[float], scale: Any = None) -> Tensor:
    """Return the images, then each once more, an equal share attacked at each eps.

    A dataset's order is random, so consecutive shares are random ones.
    """
    budgets = (Budget(size, scale=scale) for size in eps)
    shares = zip(clean.tensor_split(len(eps)), signs.tensor_split(len(eps)), budgets, strict=True)
    return torch.cat([clean, *(step_by_signs(*share) for share in shares)])
