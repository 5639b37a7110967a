"""Products with a constant matrix, at full precision."""

from typing import Any

import torch
from torch import Tensor

from aeshield.core.precision import full_precision
from aeshield.core.products import matmul


def times_constant(rows: Tensor, matrix: Tensor) -> Tensor:
    """Multiply (batch, inner) by a constant (inner, columns). Autocast touches neither the value nor its gradient."""
    return _TimesConstant.apply(rows, matrix)


class _TimesConstant(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Tensor) -> Tensor:
        ctx.matrix = matrix
        with full_precision(rows):
            return matmul(rows.contiguous(), matrix)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        return times_constant(cotangent, ctx.matrix.T), None
