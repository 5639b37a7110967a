"""Checks on what callers hand over, and the conditions under which their models run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aeshield.core.budget import UNIT_RANGE, Bounds, as_bounds, limits
from aeshield.core.products import weights_held
from aeshield.core.verdict import Predictor

Array = Tensor | np.ndarray

_ROUNDING = 1e-6  # resizing can overshoot [0, 1] by this much


def as_tensor(values: Any, *, name: str) -> Tensor:
    """Return a tensor as it is, and a copy of anything that NumPy can read as numbers."""
    try:
        return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))
    except (TypeError, ValueError) as error:
        found = f"{type(values).__name__} of {values.dtype}" if hasattr(values, "dtype") else type(values).__name__
        raise TypeError(f"{name} must be a tensor or an array of numbers, got {found}.") from error


def as_images(images: Array, bounds: Bounds = UNIT_RANGE) -> Tensor:
    """Return a batch of floats inside `bounds`. Integers count only in units that the caller has stated."""
    batch = as_tensor(images, name="images").detach()
    if not batch.is_floating_point() and as_bounds(bounds) != UNIT_RANGE:
        batch = batch.float()
    check_pixels(batch, bounds)
    return batch


def as_labels(labels: Array, images: Tensor, *, name: str = "labels") -> Tensor:
    """Return one class index (batch,) for each of `images`, on their device."""
    classes = as_tensor(labels, name=name)
    check_labels(images, classes, name=name)
    return classes.to(images.device, torch.long)


def check_labels(images: Tensor, labels: Tensor, *, name: str = "labels") -> None:
    """Refuse anything but a batch of images with one class index each."""
    if not isinstance(images, Tensor) or not isinstance(labels, Tensor):
        found = f"{type(images).__name__} and {type(labels).__name__}"
        raise TypeError(f"images and {name} must be tensors, got {found}. Convert them with torch.as_tensor.")
    if images.ndim < 2 or labels.shape != images.shape[:1]:
        found = f"{tuple(images.shape)} and {tuple(labels.shape)}"
        raise ValueError(f"images must be (batch, …) and {name} (batch,), got {found}.")
    if labels.is_floating_point():
        raise ValueError(f"{name} must be class indices, got {labels.dtype}. Convert them with .long().")


def check_classes(labels: Tensor, n_classes: int, *, name: str = "labels") -> None:
    """Refuse classes that the model does not have."""
    if len(labels) and not 0 <= int(labels.min()) <= int(labels.max()) < n_classes:
        found = f"{int(labels.min())} to {int(labels.max())}"
        raise ValueError(f"The model has {n_classes} classes, so {name} must lie in 0 to {n_classes - 1}, got {found}.")


def check_pixels(images: Tensor, bounds: Bounds = UNIT_RANGE) -> None:
    """Refuse images that are not floats inside `bounds`, where budgets have their meaning."""
    low, high = limits(as_bounds(bounds), images)
    if not images.numel():
        return
    each = isinstance(low, Tensor)
    least, most = images.detach().aminmax(dim=0 if each else None)
    slop = _ROUNDING * torch.maximum(least.abs(), most.abs()).clamp_min(1)
    inside = (least + slop >= low) & (most - slop <= high)
    if images.is_floating_point() and inside.all():
        return
    where = ""
    if each:
        index = int(inside.flatten().int().argmin())
        least, most, low, high = (values.flatten()[index] for values in (least, most, low, high))
        where = f" in feature {index}"
    span = f" from {float(least):g} to {float(most):g}"
    raise ValueError(
        f"images must be floats in [{float(low):g}, {float(high):g}]{where}, got {images.dtype}{span}. "
        "Scale them and do any standardising inside the model, or state their range with bounds=(low, high)."
    )


@contextmanager
def frozen(model: Predictor) -> Iterator[None]:
    """Run a module, or the module behind a bound method, as deployed; then put every flag back."""
    owner = getattr(model, "__self__", model)
    modes = {module: module.training for module in owner.modules()} if isinstance(owner, nn.Module) else {}
    learning = [p for module in modes for p in module.parameters(recurse=False) if p.requires_grad]
    grad_enabled = torch.is_grad_enabled()
    try:
        if any(modes.values()):
            next(iter(modes)).eval()
        for parameter in learning:
            parameter.requires_grad_(False)
        # Under a caller's inference mode no gradient could be taken.
        with torch.inference_mode(False), torch.set_grad_enabled(grad_enabled), weights_held(modes):
            yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)
        for module, training in modes.items():
            module.training = training
