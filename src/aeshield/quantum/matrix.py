"""The executor for a frozen circuit: one matrix, once that pays."""

import torch
from torch import Tensor

from aeshield.quantum.cpu import Program
from aeshield.quantum.linear import times_constant

MOST_MATRIX_QUBITS = 12  # 128 MB
_READ_COST = 12  # reading the matrix takes as long as multiplying this many states by it


class FrozenMatrix:
    """Simulates until the matrix would have saved the cost of building it, and then builds it.

    Without knowing how many calls will come, this never costs over twice the better choice. The costs are counted and
    not timed, so that every run switches at the same call.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._missed_savings = 0.0
        self.rows: Tensor | None = None  # row i is the final state of basis state i

    def pays_for(self, batch: int, parts: int, width: int) -> bool:
        """Count this call, and tell whether the matrix should answer it."""
        program = self._program
        savings = program.avoidable_cost(batch) - (batch + _READ_COST) * width
        if parts > 1 or savings <= 0 or program.circuit.n_qubits > MOST_MATRIX_QUBITS:
            return False
        self._missed_savings += savings
        return self._missed_savings >= program.cost(2**program.circuit.n_qubits)

    def evolve(self, state: Tensor) -> Tensor:
        """Map real states to final states (batch, 2, amplitudes)."""
        program, (batch, _, width) = self._program, state.shape
        size = 2**program.circuit.n_qubits
        if self.rows is None:
            with torch.inference_mode(False):  # a later call may need a gradient through it
                self.rows = program.evolve(torch.eye(size, dtype=state.dtype)[:, None], program.weights).flatten(1)
        return times_constant(state.flatten(1), self.rows[:width]).view(batch, 2, size)
