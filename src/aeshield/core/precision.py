"""Keep torch's settings that trade accuracy for speed away from circuits and certificates."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

_MATMUL: dict[str, Any] = {"cpu": torch.backends.mkldnn.matmul, "cuda": torch.backends.cuda.matmul}  # type: ignore[attr-defined]
_ROUNDED = ("tf32", "bf16")


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Turn off autocast and rounded matrix products on this tensor's device. Seldom is either on."""
    device = like.device.type
    casts = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    rounds = device in _MATMUL and _MATMUL[device].fp32_precision in _ROUNDED
    return _turned_off(device, casts=casts, rounds=rounds) if casts or rounds else nullcontext()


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
