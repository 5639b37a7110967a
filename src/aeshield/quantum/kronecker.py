"""Apply a small matrix to every wire, in plain torch."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from aeshield.core.precision import full_precision

_BLOCK = 16  # neighbouring wires merge into matrices of this size: smaller ones would only stream memory


def on_each_wire(rows: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply rows (batch, d**wires) by the Kronecker product of one matrix a wire, (d, d) or (batch, d, d)."""
    batch, size = rows.shape
    step = (_BLOCK.bit_length() - 1) // (matrices[0].shape[-1].bit_length() - 1)
    with full_precision(rows):
        for first in range(0, len(matrices), step):
            block = reduce(_kron, matrices[first : first + step])
            width = block.shape[-1]
            # The leading wires come out last, so after the last block all are back in their order.
            rows = torch.bmm(rows.reshape(batch, width, size // width).mT, block.mT.expand(batch, width, width))
    return rows.view(batch, size)


def _kron(left: Tensor, right: Tensor) -> Tensor:
    return (left[..., :, None, :, None] * right[..., None, :, None, :]).flatten(-4, -3).flatten(-2)
