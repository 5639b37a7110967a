"""Gradients for models that have none: the same values forward, a usable slope backward (BPDA)."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from aeshield.core.verdict import Predictor, Verdict

# A staircase gets the slope of the line that it follows. A saturating function keeps its own slope, and gains
# a leak that matters only where that has vanished.
_EXTRA_SLOPES = dict.fromkeys(("round", "floor", "ceil", "trunc", "sign"), 1.0) | dict.fromkeys(
    ("softmax", "sigmoid", "tanh"), 1e-6
)


def straight_through(model: Predictor) -> Predictor:
    """Return the same function, with gradients that pass through rounding and saturation."""

    def surrogate(images: Tensor) -> Tensor | Verdict:
        if not images.requires_grad:
            return model(images)
        with _StraightThrough():
            return model(images)

    return surrogate


class _StraightThrough(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        slope = _EXTRA_SLOPES.get(getattr(func, "__name__", ""))
        if slope is None or not args or not args[0].requires_grad:
            return result
        return result + slope * (args[0] - args[0].detach()).nan_to_num(0.0)
