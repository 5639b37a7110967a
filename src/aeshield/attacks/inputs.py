"""Checks on what callers hand over, and the conditions under which their models run."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from aeshield.core.verdict import Predictor

_ROUNDING = 1e-6  # resizing can overshoot [0, 1] by this much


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


def check_pixels(images: Tensor) -> None:
    """Refuse images that are not floats in [0, 1], where budgets have their meaning."""
    low, high = (float(bound) for bound in images.detach().aminmax()) if images.numel() else (0.0, 1.0)
    if not (images.is_floating_point() and low >= -_ROUNDING and high <= 1 + _ROUNDING):
        raise ValueError(
            f"images must be floats in [0, 1], got {images.dtype} from {low:g} to {high:g}. "
            "Scale them, and do any standardising inside the model."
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
        with torch.inference_mode(False), torch.set_grad_enabled(grad_enabled):
            yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)
        for module, training in modes.items():
            module.training = training
