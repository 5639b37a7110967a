"""Matrix products through oneDNN, which on AMD processors are twice as fast as torch's default, MKL."""

from typing import Any

import torch
from torch import Tensor, nn

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_LEAST_WORK = 4_000_000  # multiply-adds; below this, oneDNN's set-up costs more than it gains


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Multiply (rows, inner) by (inner, columns), with gradients. It is fastest when `left` is contiguous."""
    is_plain = left.is_cpu and left.dtype == right.dtype == torch.float32
    if not (_HAS_ONEDNN and is_plain and left.numel() * right.shape[1] >= _LEAST_WORK):
        return left @ right
    if torch.is_grad_enabled() and (left.requires_grad or right.requires_grad):
        return _Product.apply(left, right)
    return _multiply(left, right)


class Dense(nn.Linear):
    """`nn.Linear` for inputs (batch, features), on `matmul`."""

    def forward(self, input: Tensor) -> Tensor:
        product = matmul(input, self.weight.T)
        return product if self.bias is None else product + self.bias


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
