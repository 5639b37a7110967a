"""The executor for narrow inputs: simulate their few basis states, and read each expectation off a quadratic form."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from aeshield.core.precision import full_precision
from aeshield.core.products import matmul
from aeshield.quantum import mixed
from aeshield.quantum.cpu import Program
from aeshield.quantum.gradients import refuse_second_derivatives

_MOST_NUMBERS = 2**25  # held at once while the forms are built: 128 MB


def read_forms(forms: Tensor, rows: Tensor) -> Tensor:
    """Return xᵀ A x (batch, outputs) for rows x (batch, width) and forms A (outputs, width, width)."""
    with full_precision(rows):
        return (_halves(forms, rows) * rows[:, None]).sum(2)


class Forms:
    """Diagonal `observables` (amplitudes, outputs) after a program, as forms on real states of this `width`.

    Like the frozen matrix, they are built once the calls so far would have paid for them. Training uses them too.
    With channels they serve inputs of any width, but give no gradient for the weights.
    """

    def __init__(self, program: Program, observables: Tensor, width: int) -> None:
        self.program, self.observables, self.width = program, observables, width
        self._missed_savings = 0.0

    def pay_for(self, batch: int, *, for_state: bool, for_weights: bool) -> bool:
        """Count this call, and tell whether the forms should answer it."""
        (size, outputs), width = self.observables.shape, self.width
        if outputs * width > min(2 * size, _MOST_NUMBERS / (2 * size)):
            return False
        simulation, products = self.program.cost(width), outputs * width**2
        savings = self.program.avoidable_cost(batch) - batch * products / (2 * size)
        if for_weights:
            savings = 3 * savings - 2 * simulation - products
        elif for_state:
            savings *= 2
        self._missed_savings += max(savings, 0)
        return savings > 0 and self._missed_savings >= simulation + products

    def expectations(self, state: Tensor, weights: Tensor) -> Tensor:
        """Map real states (batch, 1, width) to expectations (batch, outputs)."""
        return _Expectations.apply(state[:, 0], weights, self)

    @cached_property
    def finals(self) -> Tensor:
        """The final states (width, 2, amplitudes) of the basis states."""
        basis = torch.eye(self.width, dtype=torch.float32)[:, None]
        return self.program.evolve(basis, self.program.weights).contiguous()

    @cached_property
    def matrices(self) -> Tensor:
        """The forms themselves (outputs, width, width)."""
        if self.program.circuit.is_noisy:
            return mixed.quadratic_forms(self.program.circuit, self.program.weights, self.observables, self.width)
        weighted = self.finals * self.observables.T.contiguous()[:, None, None]
        products = matmul(weighted.flatten(2).flatten(0, 1), self.finals.flatten(1).T)
        return products.view(-1, self.width, self.width)


def _halves(forms: Tensor, rows: Tensor) -> Tensor:
    return matmul(rows.contiguous(), forms.flatten(0, 1).T).unflatten(1, forms.shape[:2])


class _Expectations(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weights: Tensor, forms: Forms) -> Tensor:
        with full_precision(rows):
            halves = _halves(forms.matrices, rows)
        ctx.forms = forms
        ctx.save_for_backward(rows, halves)
        return (halves * rows[:, None]).sum(2)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        refuse_second_derivatives()
        (rows, halves), forms = ctx.saved_tensors, ctx.forms
        doubled = 2 * cotangent[:, :, None]
        of_rows = (doubled * halves).sum(1) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return of_rows, None, None
        finals = forms.finals
        with full_precision(rows):
            of_forms = matmul((doubled * rows[:, None]).flatten(1).T, rows)
            weighted = matmul(of_forms, finals.flatten(1)).view(-1, *finals.shape)
        of_finals = weighted.mul_(forms.observables.T.contiguous()[:, None, None]).sum(0)
        return of_rows, forms.program.weight_gradient(finals, of_finals), None
