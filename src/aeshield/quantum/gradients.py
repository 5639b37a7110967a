"""Ask autograd which gradients are wanted."""

from typing import Any

import torch
from torch import Tensor


def needs_gradient(*tensors: Tensor | None) -> bool:
    for tensor in tensors:  # `any` over a generator is slower, and every call comes here
        if tensor is not None and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def is_awaited(node: Any) -> bool:
    """Tell whether this backward pass goes to a node. An attack on a model that is not frozen skips its weights."""
    try:
        return torch._C._will_engine_execute_node(node)  # type: ignore[attr-defined, unused-ignore]
    except RuntimeError:  # torch's answer for a leaf that `autograd.grad` was asked for
        return True


def refuse_second_derivatives() -> None:
    """Call this in a backward pass, where `once_differentiable` would silently give a part of the answer."""
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "The float32 kernels have no second derivatives. Use model.double(), or the pennylane back end."
        )
