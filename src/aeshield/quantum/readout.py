"""Measurements in the computational basis."""

from typing import Any

import torch
from torch import Tensor


def probabilities(state: Tensor) -> Tensor:
    """Sum the squares of (batch, parts, amplitudes) over its parts, which may span the branches of a mixed state."""
    return _SumOfSquares.apply(state)


def z_signs(n_qubits: int, n_wires: int) -> Tensor:
    """Return the diagonal of Z on each of the first wires, as (amplitudes, wires)."""
    bits = (torch.arange(2**n_qubits)[:, None] >> (n_qubits - 1 - torch.arange(n_wires))) & 1
    return 1.0 - 2.0 * bits


class _SumOfSquares(torch.autograd.Function):
    """`state.square().sum(1)`, in a third of the passes over memory."""

    @staticmethod
    def forward(ctx: Any, state: Tensor) -> Tensor:
        ctx.save_for_backward(state)
        first, *others = state.unbind(1)
        total = first * first
        for part in others:
            total.addcmul_(part, part)
        return total

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Tensor:
        (state,) = ctx.saved_tensors
        return state * (cotangent + cotangent).unsqueeze(1)
