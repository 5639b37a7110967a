"""Choose the executor for each call."""

from typing import Any

import torch
from torch import Tensor

from aeshield.core.runtime import get_backend
from aeshield.quantum import mixed
from aeshield.quantum.chunks import fits, needs_gradient
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.cpu import Program
from aeshield.quantum.forms import Forms, read_forms
from aeshield.quantum.linear import times_constant
from aeshield.quantum.matrix import FrozenMatrix
from aeshield.quantum.readout import probabilities


class Simulator:
    """Runs one circuit, and keeps what it worked out from the weights for as long as their values stay the same.

    A state is (batch, parts, at most 2**n_qubits). Only a circuit with uploads takes `angles` (batch, uploads).
    """

    def __init__(self, circuit: Circuit) -> None:
        if circuit.is_noisy and circuit.n_qubits > mixed.MAX_NOISY_QUBITS:
            raise ValueError(
                f"Noise channels need a density matrix, so they take at most {mixed.MAX_NOISY_QUBITS} qubits, got "
                f"{circuit.n_qubits}: each state would be {4**circuit.n_qubits >> 18} MB, and gradients keep dozens. "
                "Shots and readout error have no such limit."
            )
        self.circuit = circuit
        self._prepared: tuple[Program, FrozenMatrix] | None = None
        self._forms: Forms | None = None

    def __call__(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to final states (batch, 2, 2**n_qubits), linearly."""
        if self.circuit.is_noisy:
            raise ValueError("A circuit with noise channels has no final state vector, only probabilities.")
        angles = self._checked(state, weights, angles)
        if not _on_kernels(weights):
            return self._on_pennylane(state, weights, angles)
        program, matrix = self._prepare(weights)
        if self.circuit.n_uploads or needs_gradient(weights):
            return program.evolve(state, weights, angles)
        return matrix.evolve(state)

    def probabilities(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to the probabilities (batch, 2**n_qubits) of their final readings."""
        if not self.circuit.is_noisy:
            return probabilities(self(state, weights, angles))
        angles = self._checked(state, weights, angles)
        if get_backend() == "pennylane":
            return self._on_pennylane(state, weights, angles)
        return mixed.probabilities(self.circuit, state, weights, angles)

    def expectations(self, state: Tensor, weights: Tensor, observables: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to the expectations (batch, outputs) of constant, diagonal `observables` (amplitudes, outputs)."""
        self._checked(state, weights, angles)
        (batch, parts, width), outputs = state.shape, observables.shape[1]
        if parts == 1 and not self.circuit.n_uploads and _on_kernels(weights):
            forms = self._forms_for(weights, observables, width)
            if not self.circuit.is_noisy:
                if forms.pay_for(state, weights):
                    return forms.expectations(state, weights)
            elif not needs_gradient(weights) and fits(4 * outputs * width**2):
                return forms.expectations(state, weights.detach())
            elif outputs < batch and fits(4 * outputs * width**2):
                return read_forms(mixed.quadratic_forms(self.circuit, weights, observables, width), state[:, 0])
        return times_constant(self.probabilities(state, weights, angles), observables)

    @torch.no_grad()
    def quadratic_forms(self, weights: Tensor, observables: Tensor, width: int) -> Tensor:
        """Return the float64 symmetric A (outputs, width, width) with which a real state x has expectations xᵀ A x."""
        if self.circuit.n_uploads:
            raise ValueError(
                "This circuit's angles depend on its input, so its outputs are no quadratic forms and have no "
                "certificate. Those need amplitude encoding; use evaluate for other models."
            )
        if self.circuit.is_noisy:
            forms = mixed.quadratic_forms(self.circuit, weights, observables.to(weights), width).double()
        else:
            finals = self(torch.eye(width).to(weights)[:, None], weights).double()
            forms = torch.stack([(finals * column).flatten(1) @ finals.flatten(1).T for column in observables.T])
        for form in forms:
            form.copy_((form + form.T) / 2)
        return forms

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulator, (self.circuit,)

    def _on_pennylane(self, state: Tensor, weights: Tensor, angles: Tensor) -> Tensor:
        from aeshield.quantum import reference  # PennyLane is slow to import, and may be missing

        return reference.evolve(self.circuit, state, weights, angles)

    def _prepare(self, weights: Tensor) -> tuple[Program, FrozenMatrix]:
        prepared = self._prepared
        # By value: an edit through `.data` or numpy leaves a tensor's version as it was.
        if prepared is None or not torch.equal(prepared[0].weights, weights):
            with torch.inference_mode(False):
                program = Program(self.circuit, weights)
            self._prepared = prepared = program, FrozenMatrix(program)
        return prepared

    def _forms_for(self, weights: Tensor, observables: Tensor, width: int) -> Forms:
        program, forms = self._prepare(weights)[0], self._forms
        if not (forms and forms.program is program and forms.observables is observables and forms.width == width):
            self._forms = forms = Forms(program, observables, width)
        return forms

    def _checked(self, state: Tensor, weights: Tensor, angles: Tensor | None) -> Tensor:
        """The kernels check no bounds. Return the angles, which are empty if there are no uploads."""
        n_qubits, shape = self.circuit.n_qubits, (self.circuit.n_layers, self.circuit.n_qubits, 3)
        if weights.shape != shape:
            raise ValueError(f"weights must have the shape {shape}, got {tuple(weights.shape)}.")
        if state.ndim != 3 or state.shape[1] not in (1, 2) or state.shape[2] > 2**n_qubits:
            raise ValueError(f"state must be (batch, 1 or 2, at most {2**n_qubits}), got {tuple(state.shape)}.")
        angles = state.new_empty(len(state), 0) if angles is None else angles
        if angles.shape != (len(state), self.circuit.n_uploads):
            raise ValueError(f"angles must be {(len(state), self.circuit.n_uploads)}, got {tuple(angles.shape)}.")
        if not state.dtype == angles.dtype == weights.dtype:
            raise ValueError(f"state and angles must be {weights.dtype}, got {state.dtype} and {angles.dtype}.")
        return angles


def _on_kernels(weights: Tensor) -> bool:
    return get_backend() != "pennylane" and weights.dtype == torch.float32
