"""Meet the modes of torch that change what an operation does: its transforms, autocast and rounded products."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MATMUL: dict[str, Any] = {"cpu": torch.backends.mkldnn.matmul, "cuda": torch.backends.cuda.matmul}  # type: ignore[attr-defined]
_ROUNDED = ("tf32", "bf16")


def is_transformed() -> bool:
    """Tell whether a transform is at work, which a shortcut must leave to torch's plain operations."""
    return torch.compiler.is_compiling() or _transform() is not None


def eager(function: _Function) -> _Function:
    """Mark a function that runs a circuit: `torch.compile` calls it as it is, and other transforms are refused."""

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        # In torch 2.11, `is_exporting()` is true under `torch.compile` as well.
        if torch.compiler.is_dynamo_compiling() and not torch.compiler._is_exporting_flag:
            # Not as a decorator, which would cost every process a second to import the compiler.
            return torch.compiler.disable(guarded)(*args, **kwargs)
        if name := _transform():
            raise NotImplementedError(
                f"{name} cannot follow a circuit into aeshield's simulator. Call the model as it is, and take its "
                "gradients with torch.autograd.grad. To keep it, use aeshield.save or aeshield.to_qnode."
            )
        return function(*args, **kwargs)

    return guarded  # type: ignore[return-value]


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Turn off autocast and rounded matrix products on this tensor's device. Seldom is either on."""
    casts, rounds = _roundings(device := like.device.type)
    return _turned_off(device, casts=casts, rounds=rounds) if casts or rounds else nullcontext()


def is_rounded(like: Tensor, *, convolves: bool) -> bool:
    """Tell whether a product or a convolution on this tensor's device may have less precision than float32."""
    backend: Any = torch.backends.cudnn if like.is_cuda else torch.backends.mkldnn
    return any(_roundings(like.device.type)) or (convolves and backend.conv.fp32_precision in _ROUNDED)


def _roundings(device: str) -> tuple[bool, bool]:
    casts = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return casts, device in _MATMUL and _MATMUL[device].fp32_precision in _ROUNDED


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


@contextmanager
def _turned_off(device: str, *, casts: bool, rounds: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if casts:
            stack.enter_context(torch.autocast(device, enabled=False))
        if rounds:
            # torch keeps the setting twice, and refuses to multiply on a GPU while the two disagree.
            for backend in _MATMUL.values():
                stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "ieee"
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        yield
