"""Measurements in the computational basis."""

from itertools import combinations, islice
from typing import Any

import torch
from torch import Tensor

from aeshield.core.layers import matmul
from aeshield.core.torch_modes import full_precision


def probabilities(state: Tensor) -> Tensor:
    """Sum the squares of (batch, parts, amplitudes) over its parts, which may span the branches of a mixed state."""
    return _SumOfSquares.apply(state)


def product(rows: Tensor, matrix: Tensor) -> Tensor:
    """Multiply (batch, inner) by (inner, columns). Autocast touches neither the value nor its gradients."""
    return _Product.apply(rows, matrix)


def read_forms(forms: Tensor, rows: Tensor) -> Tensor:
    """Return xᵀ A x (batch, outputs) for rows x (batch, width) and quadratic forms A (outputs, width, width)."""
    return (product(rows, forms.flatten(0, 1).T).unflatten(1, forms.shape[:2]) * rows[:, None]).sum(2)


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


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(rows if matrix.requires_grad else None, matrix if rows.requires_grad else None)
        with full_precision(rows):
            return matmul(rows.contiguous(), matrix)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (rows, matrix), (for_rows, for_matrix) = ctx.saved_tensors, ctx.needs_input_grad
        return product(cotangent, matrix.T) if for_rows else None, product(rows.T, cotangent) if for_matrix else None
