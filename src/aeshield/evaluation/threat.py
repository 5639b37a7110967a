"""From a caller's model to the goal of an attack on it."""

from functools import partial

import torch
from torch import Tensor

from aeshield.attacks.inputs import check_classes, check_labels, check_pixels
from aeshield.core.verdict import Predictor, Verdict, as_verdict, judge
from aeshield.evaluation.goals import Goal

_PROBED_IMAGES = 16


def aim(model: Predictor, images: Tensor, labels: Tensor, *, targets: Tensor | None = None, draws: int = 1) -> Goal:
    """Check the inputs, and try the model on a few images to learn how it can be attacked."""
    check_labels(images, labels)
    check_pixels(images)
    if draws < 1:
        raise ValueError(f"draws must be 1 or more, got {draws}.")
    sample = images[:_PROBED_IMAGES].detach()
    n_classes = judge(model, sample.clone()).logits.shape[1]
    check_classes(labels, n_classes)
    if targets is not None:
        check_labels(images, targets, name="targets")
        check_classes(targets, n_classes, name="targets")
        targets = targets.long()
    model = harmless(model, images)
    if _refuses_gradients(model, sample):
        model = partial(_without_gradients, model)
    if draws > 1:
        model = partial(_averaged, model, draws)
    return Goal(model, labels.long(), targets)


def harmless(model: Predictor, images: Tensor) -> Predictor:
    """Return the model, or one that hands it copies if it writes to its input, as in-place normalising does."""
    sample = images[:_PROBED_IMAGES].detach().clone()
    judge(model, sample)
    return model if torch.equal(sample, images[:_PROBED_IMAGES]) else lambda points: model(points.clone())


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
    except RuntimeError:
        return True
    return False


@torch.no_grad()
def _without_gradients(model: Predictor, images: Tensor) -> Tensor | Verdict:
    return model(images.detach())


def _averaged(model: Predictor, draws: int, images: Tensor) -> Verdict:
    # One call a draw: a defense may draw once for its whole batch.
    verdicts = [as_verdict(model(images)) for _ in range(draws)]
    return Verdict(*(torch.stack(parts).mean(dim=0) for parts in zip(*verdicts, strict=True)))
