"""The conditions under which a caller's model runs: as deployed, and left as it was found."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn


def owner_of(model: Any) -> Any:
    """Return the object behind a bound method, such as a module or an estimator, and any other model itself."""
    return getattr(model, "__self__", model)


def first_weight(model: Any) -> Tensor | None:
    """Return a float weight of a module, which tells its precision and its device."""
    owner = owner_of(model)
    weights = (*owner.parameters(), *owner.buffers()) if isinstance(owner, nn.Module) else ()
    return next((weight for weight in weights if weight.is_floating_point()), None)


def set_mode(module: nn.Module, *, training: bool) -> None:
    with suppress(NotImplementedError):  # an exported module stays as it was exported
        module.train(training)


@contextmanager
def frozen(model: Any) -> Iterator[None]:
    """Run a module, or the module behind a bound method, as deployed; then put every flag back."""
    owner = owner_of(model)
    modules = list(owner.modules()) if isinstance(owner, nn.Module) else []
    training = [module for module in modules if getattr(module, "training", False)]  # `jit.freeze` drops the flag
    learning = [weight for module in modules for weight in module.parameters(recurse=False) if weight.requires_grad]
    grad_enabled = torch.is_grad_enabled()
    try:
        for module in training[::-1]:  # from the inside, in case one refuses
            set_mode(module, training=False)
        for weight in learning:
            weight.requires_grad_(False)
        # Under a caller's inference mode no gradient could be taken.
        with torch.inference_mode(False), torch.set_grad_enabled(grad_enabled):
            yield
    finally:
        with torch.inference_mode(any(weight.is_inference() for weight in learning)):
            for weight in learning:
                weight.requires_grad_(True)
        for module in training:
            module.training = True
