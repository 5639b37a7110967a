"""Measurements in the computational basis."""

from itertools import combinations, islice
from typing import Any

import torch
from torch import Tensor


def probabilities(state: Tensor) -> Tensor:
    """Sum the squares of (batch, parts, amplitudes) over its parts, which may span the branches of a mixed state."""
    return _SumOfSquares.apply(state)


def bits_of(n_qubits: int) -> Tensor:
    """Return what each wire reads in each basis state, as (amplitudes, wires)."""
    return torch.arange(2**n_qubits)[:, None] >> torch.arange(n_qubits).flip(0) & 1


def z_words(n_qubits: int, count: int) -> list[tuple[int, ...]]:
    """List the wires of the first products of Zs: each wire alone, then each pair, each triple and so on."""
    words = (word for length in range(1, n_qubits + 1) for word in combinations(range(n_qubits), length))
    return list(islice(words, count))


def z_signs(n_qubits: int, count: int) -> Tensor:
    """Return the diagonals (amplitudes, count) of the `z_words`. Columns past the last word are 0."""
    signs = torch.zeros(2**n_qubits, count)
    for column, word in enumerate(z_words(n_qubits, count)):
        signs[:, column] = 1
        for wire in word:
            signs.view(2**wire, 2, -1, count)[:, 1, :, column] *= -1
    return signs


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
