"""Layers that several models share. Products go through oneDNN, which on AMD processors is twice as fast as MKL."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from aeshield.core.model import Shape
from aeshield.core.torch_modes import is_transformed

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
# Below this many multiply-adds, setting a product up costs more than it gains.
_LEAST_WORK, _LEAST_WORK_WITH_GRADIENTS = 600_000, 2_200_000


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Multiply (rows, inner) by (inner, columns), with gradients. It is fastest when `left` is contiguous."""
    is_plain = left.is_cpu and left.dtype == right.dtype == torch.float32 and not is_transformed()
    is_plain = is_plain and not torch.overrides.has_torch_function((left,))  # a proof records plain products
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


def halving_convolutions(image_shape: Shape, channels: Sequence[int], *, kernel: int) -> tuple[nn.Sequential, int]:
    """Return convolutions of stride 2 with ReLU, then a flattening, and the width of their output."""
    depth, *sides = image_shape
    layers = nn.Sequential()
    for n_outputs in channels:
        # This padding halves each side, rounding up, so that no border row is left out.
        rows, columns = ((kernel - 1 + side % 2) // 2 for side in sides)
        layers.extend([nn.Conv2d(depth, n_outputs, kernel, 2, padding=(rows, columns)), nn.ReLU(inplace=True)])
        depth, sides = n_outputs, [math.ceil(side / 2) for side in sides]
    return layers.append(nn.Flatten()), depth * math.prod(sides)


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
