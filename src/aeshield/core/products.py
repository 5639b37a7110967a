"""Matrix products through oneDNN, which on AMD processors are twice as fast as torch's default, MKL."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from aeshield.core.transforms import is_transformed

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
# Below this many multiply-adds, setting a product up costs more than it gains.
_LEAST_WORK, _LEAST_WORK_WITH_GRADIENTS = 600_000, 2_200_000

_Result = TypeVar("_Result")
_held: dict[nn.Module, dict[object, Any]] = {}


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Multiply (rows, inner) by (inner, columns), with gradients. It is fastest when `left` is contiguous."""
    is_plain = left.is_cpu and left.dtype == right.dtype == torch.float32 and not is_transformed()
    is_tracked = torch.is_grad_enabled() and (left.requires_grad or right.requires_grad)
    least_work = _LEAST_WORK_WITH_GRADIENTS if is_tracked else _LEAST_WORK
    if not (_HAS_ONEDNN and is_plain and left.numel() * right.shape[1] >= least_work):
        return left @ right
    return _Product.apply(left, right) if is_tracked else _multiply(left, right)


class Dense(nn.Linear):
    """`nn.Linear` for inputs (batch, features), on `matmul`."""

    def forward(self, input: Tensor) -> Tensor:
        product = matmul(input, self.weight.T)
        return product if self.bias is None else product.add_(self.bias)


@contextmanager
def weights_held(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Promise that these modules' weights neither change nor need a gradient."""
    added = [module for module in modules if module not in _held]
    _held.update({module: {} for module in added})
    try:
        yield
    finally:
        for module in added:
            _held.pop(module, None)


def of_weights(method: Callable[[Any], _Result]) -> Callable[[Any], _Result]:
    """Mark a method that depends on a module's weights alone. While they are held, it runs only once."""

    @wraps(method)
    def remembering(module: nn.Module) -> _Result:
        if is_transformed() or (results := _held.get(module)) is None:
            return method(module)
        # A user's attack or defense may break the promise.
        state = [(weight.data_ptr(), weight.is_inference() or weight._version) for weight in module.parameters()]
        if method not in results or results[method][0] != state:
            results[method] = state, method(module)
        return results[method][1]

    return remembering


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    # oneDNN takes `right` by rows or by columns, but any other strides send it down a slow reference path.
    weight = right.T if right.T.is_contiguous() else right.contiguous().T
    return torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _multiply(left, right)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        left, right = ctx.saved_tensors
        of_left = matmul(gradient, right.T) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return of_left, None
        # A gradient laid out like its matrix saves autograd a transposing copy.
        return of_left, matmul(left.T, gradient) if right.is_contiguous() else matmul(gradient.T, left).T
