"""From a caller's model to the goal of an attack on it."""

from functools import partial

import torch
from torch import Tensor

from aeshield.attacks.inputs import Array, as_labels, check_classes
from aeshield.core.verdict import Predictor, Verdict, as_verdict, judge
from aeshield.evaluation.goals import Goal

_PROBED_IMAGES = 16


def aim(model: Predictor, images: Tensor, labels: Array, *, targets: Array | None = None, draws: int = 1) -> Goal:
    """Check the classes, and learn how a model that `adapt` has passed can be attacked."""
    labels = as_labels(labels, images)
    if draws < 1:
        raise ValueError(f"draws must be 1 or more, got {draws}.")
    sample = images[:_PROBED_IMAGES].detach()
    n_classes = judge(model, sample).logits.shape[1]
    check_classes(labels, n_classes)
    if targets is not None:
        targets = as_labels(targets, images, name="targets")
        check_classes(targets, n_classes, name="targets")
    if _refuses_gradients(model, sample):
        model = partial(_without_gradients, model)
    if draws > 1:
        model = partial(_averaged, model, draws)
    return Goal(model, labels, targets)


def is_random(model: Predictor, images: Tensor) -> bool:
    """Tell whether the model answers the same images differently when it is asked twice."""
    first, second = (judge(model, images[:_PROBED_IMAGES]) for _ in range(2))
    return not all(torch.allclose(a, b, atol=1e-6, equal_nan=True) for a, b in zip(first, second, strict=True))


def _refuses_gradients(model: Predictor, sample: Tensor) -> bool:
    """Tell whether a model that runs without gradients fails with them, as one that goes through NumPy does."""
    points = sample.clone().requires_grad_()
    try:
        with torch.enable_grad():
            logits, slack = as_verdict(model(points))
            total = logits.sum() + slack.sum()
            if total.requires_grad:
                torch.autograd.grad(total, points, allow_unused=True)
    except (RuntimeError, TypeError, ValueError):
        return True
    return False


@torch.no_grad()
def _without_gradients(model: Predictor, images: Tensor) -> Tensor | Verdict:
    return model(images.detach())


def _averaged(model: Predictor, draws: int, images: Tensor) -> Verdict:
    # One call a draw: a defense may draw once for its whole batch.
    verdicts = [as_verdict(model(images)) for _ in range(draws)]
    return Verdict(*(torch.stack(parts).mean(dim=0) for parts in zip(*verdicts, strict=True)))
