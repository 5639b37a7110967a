"""Meet torch's transforms, which record or rewrite operations and cannot see into our kernels."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_transformed() -> bool:
    """Tell whether a transform is at work, which a shortcut must leave to torch's plain operations."""
    return torch.compiler.is_compiling() or _transform() is not None


def eager(function: _Function) -> _Function:
    """Mark a function that runs a circuit: `torch.compile` calls it as it is, and other transforms are refused."""

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting():
            # Not as a decorator, which would cost every process a second to import the compiler.
            return torch.compiler.disable(guarded)(*args, **kwargs)
        if name := _transform():
            raise NotImplementedError(
                f"{name} cannot follow a circuit into aeshield's simulator. Call the model as it is, and take its "
                "gradients with torch.autograd.grad. To keep it, use aeshield.save or aeshield.to_qnode."
            )
        return function(*args, **kwargs)

    return guarded  # type: ignore[return-value]


def _transform() -> str | None:
    if torch.compiler.is_exporting():
        return "torch.export"
    if torch._C._is_tracing():
        return "torch.jit.trace"
    if torch._C._are_functorch_transforms_active():
        return "torch.func"
    if forward_ad._current_level >= 0:
        return "Forward-mode differentiation"
    return "torch.fx" if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) else None
