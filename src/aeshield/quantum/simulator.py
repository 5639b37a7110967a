"""Choose the executor for each call."""

from typing import Any

import torch
from torch import Tensor

from aeshield.core.runtime import get_backend
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.cpu import Program
from aeshield.quantum.forms import Forms
from aeshield.quantum.linear import times_constant
from aeshield.quantum.matrix import FrozenMatrix
from aeshield.quantum.readout import probabilities


class Simulator:
    """Runs one circuit, and keeps what it worked out from the weights for as long as their values stay the same."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self._prepared: tuple[Program, FrozenMatrix] | None = None
        self._forms: Forms | None = None

    def __call__(self, state: Tensor, weights: Tensor) -> Tensor:
        """Map states (batch, parts, at most 2**n_qubits) to final states (batch, 2, 2**n_qubits), linearly."""
        self._check(state, weights)
        if get_backend() == "pennylane" or weights.dtype != torch.float32:
            from aeshield.quantum import reference  # PennyLane is slow to import, and may be missing

            return reference.evolve(self.circuit, state, weights)
        program, matrix = self._prepare(weights)
        if weights.requires_grad and torch.is_grad_enabled():
            return program.evolve(state, weights)
        return matrix.evolve(state)

    def expectations(self, state: Tensor, weights: Tensor, observables: Tensor) -> Tensor:
        """Map real states (batch, 1, width) to the expectations of diagonal `observables` (amplitudes, outputs)."""
        self._check(state, weights)
        if get_backend() == "numba" and weights.dtype == torch.float32:
            program, forms, width = self._prepare(weights)[0], self._forms, state.shape[2]
            if not (forms and forms.program is program and forms.observables is observables and forms.width == width):
                self._forms = forms = Forms(program, observables, width)
            if forms.pay_for(state, weights):
                return forms.expectations(state, weights)
        return times_constant(probabilities(self(state, weights)), observables)

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulator, (self.circuit,)

    def _prepare(self, weights: Tensor) -> tuple[Program, FrozenMatrix]:
        prepared = self._prepared
        # By value: an edit through `.data` or numpy leaves a tensor's version as it was.
        if prepared is None or not torch.equal(prepared[0].weights, weights):
            with torch.inference_mode(False):
                program = Program(self.circuit, weights)
            self._prepared = prepared = program, FrozenMatrix(program)
        return prepared

    def _check(self, state: Tensor, weights: Tensor) -> None:
        """The kernels check no bounds."""
        n_qubits, shape = self.circuit.n_qubits, (self.circuit.n_layers, self.circuit.n_qubits, 3)
        if weights.shape != shape:
            raise ValueError(f"weights must have the shape {shape}, got {tuple(weights.shape)}.")
        if state.ndim != 3 or state.shape[1] not in (1, 2) or state.shape[2] > 2**n_qubits:
            raise ValueError(f"state must be (batch, 1 or 2, at most {2**n_qubits}), got {tuple(state.shape)}.")
        if state.dtype != weights.dtype:
            raise ValueError(f"state must have the weights' dtype, {weights.dtype}, got {state.dtype}.")
