"""Choose the executor for each call."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from numpy import ndarray
from torch import Tensor

from aeshield.core.runtime import get_backend
from aeshield.quantum import mixed, portable
from aeshield.quantum.chunks import fits, in_tiles
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.cpu import Program, Table
from aeshield.quantum.embedding import normalised
from aeshield.quantum.forms import Forms, read_forms
from aeshield.quantum.gradients import needs_gradient
from aeshield.quantum.linear import times_constant
from aeshield.quantum.matrix import MOST_MATRIX_QUBITS, FrozenMatrix
from aeshield.quantum.plan import Layout, Plan
from aeshield.quantum.readout import probabilities

_LIVE_STATES = 8  # what an image may need at once, with its gradient

_Prepared = tuple[Program, FrozenMatrix]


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
        self.circuit, self._weights_shape = circuit, (circuit.n_layers, circuit.n_qubits, 3)
        self._layout = cache(partial(Layout, circuit))
        self._prepared: _Prepared | None = None
        self._forms: Forms | None = None
        self._table: Table | None = None

    def __call__(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to final states (batch, 2, 2**n_qubits), linearly."""
        if self.circuit.is_noisy:
            raise ValueError("A circuit with noise channels has no final state vector, only probabilities.")
        self._check(state, weights, angles)
        if get_backend() == "pennylane" or weights.dtype not in (torch.float32, torch.float64):
            return self._on_pennylane(state, weights, angles)
        if not _on_kernels(weights):
            return portable.evolve(self.circuit, state, weights, _or_empty(angles, state))
        program, matrix = self._prepare(weights)
        if not (self.circuit.n_uploads or needs_gradient(weights)) and matrix.pays_for(*state.shape):
            return matrix.evolve(state)
        return program.evolve(state, weights, angles)

    def probabilities(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to the probabilities (batch, 2**n_qubits) of their final readings."""
        if not self.circuit.is_noisy:
            return probabilities(self(state, weights, angles))
        self._check(state, weights, angles)
        if get_backend() == "pennylane":
            return self._on_pennylane(state, weights, angles)
        return mixed.probabilities(self.circuit, state, weights, _or_empty(angles, state))

    def expectations(self, state: Tensor, weights: Tensor, observables: Tensor, angles: Tensor | None = None) -> Tensor:
        """Normalise states, and map them to the means (batch, outputs) of constant, diagonal `observables`.

        Those are (amplitudes, outputs).
        """
        self._check(state, weights, angles)
        self._check_observables(observables, weights.dtype)
        if self.circuit.is_noisy:
            return self._noisy_expectations(normalised(state), weights, observables, angles)
        return self._pure_expectations(state, weights, observables, angles)

    def for_tiles(
        self, shape: tuple[int, ...], weights: Tensor, observables: Tensor, for_state: bool, for_weights: bool
    ) -> tuple[Plan, ndarray] | None:
        """Return the plan and the observables' table, if `expectations` would run states of this shape in tiles."""
        circuit = self.circuit
        if circuit.is_noisy or not _on_kernels(weights) or weights.shape != self._weights_shape:
            return None
        if shape[2] > 1 << circuit.n_qubits:
            return None
        table, prepared = self._table_of(observables), self._prepare(weights)
        if prepared[0].runs_singly(shape[0]) or self._shortcut(prepared, shape, observables, for_state, for_weights):
            return None
        return prepared[0].plan, table

    def in_chunks(self, run: Callable[..., Any], *batches: Any, branches: int = 1) -> Any:
        """Call `run` on as many rows of the batches at a time as memory allows, if each has this many pure states."""
        if self.circuit.n_qubits <= MOST_MATRIX_QUBITS:  # a chunk's rerun must not find that a matrix now pays
            return run(*batches)
        state_bytes = 2 * max(batches[0].itemsize, 4) << self.circuit.n_qubits
        return in_tiles(run, *batches, row_bytes=_LIVE_STATES * branches * state_bytes)

    def keeps_forms(self, state: Tensor, weights: Tensor, observables: Tensor) -> bool:
        """Tell whether `expectations` of this noisy circuit need no density matrix for each image, on any call."""
        return _on_kernels(weights) and not needs_gradient(weights) and self._has_forms(state, observables)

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

    def _pure_expectations(self, state: Tensor, weights: Tensor, observables: Tensor, angles: Tensor | None) -> Tensor:
        def in_torch(state: Tensor, angles: Tensor | None) -> Tensor:
            return times_constant(self.probabilities(normalised(state), weights, angles), observables)

        def in_kernels(state: Tensor, angles: Tensor | None) -> Tensor:
            return program.expectations(state, weights, self._table_of(observables), angles)

        if not _on_kernels(weights):
            return self.in_chunks(in_torch, state, angles)
        program, _ = prepared = self._prepare(weights)
        shortcut = self._shortcut(prepared, state.shape, observables, state.requires_grad, needs_gradient(weights))
        if isinstance(shortcut, Forms):
            return shortcut.expectations(normalised(state), weights)
        if shortcut:
            return times_constant(probabilities(shortcut.evolve(normalised(state))), observables)
        return self.in_chunks(in_kernels, state, angles)

    def _noisy_expectations(self, state: Tensor, weights: Tensor, observables: Tensor, angles: Tensor | None) -> Tensor:
        width = state.shape[2]
        if self.keeps_forms(state, weights, observables):
            return self._forms_for(self._prepare(weights)[0], observables, width).expectations(state, weights.detach())
        if get_backend() != "pennylane" and observables.shape[1] < len(state) and self._has_forms(state, observables):
            return read_forms(mixed.quadratic_forms(self.circuit, weights, observables, width), state[:, 0])
        return times_constant(self.probabilities(state, weights, angles), observables)

    def _has_forms(self, state: Tensor, observables: Tensor) -> bool:
        _, parts, width = state.shape
        return parts == 1 and not self.circuit.n_uploads and fits(state.itemsize * observables.shape[1] * width**2)

    def _shortcut(
        self, prepared: _Prepared, shape: tuple[int, ...], observables: Tensor, for_state: bool, for_weights: bool
    ) -> Forms | FrozenMatrix | None:
        """Count a call for the means of states of this shape, and return what answers it sooner than the kernels."""
        (program, matrix), (batch, parts, width) = prepared, shape
        if parts > 1 or self.circuit.n_uploads or program.avoidable_cost(batch) <= 0:
            return None
        forms = self._forms_for(program, observables, width)
        if forms.pay_for(batch, for_state=for_state, for_weights=for_weights):
            return forms
        return matrix if not for_weights and matrix.pays_for(*shape) else None

    def _on_pennylane(self, state: Tensor, weights: Tensor, angles: Tensor | None) -> Tensor:
        from aeshield.quantum import reference  # PennyLane is slow to import, and may be missing

        return reference.evolve(self.circuit, state, weights, _or_empty(angles, state))

    def _prepare(self, weights: Tensor) -> _Prepared:
        prepared, values = self._prepared, weights.numpy(force=True)
        # By value: an edit through `.data` or numpy leaves a tensor's version as it was.
        if prepared is None or not prepared[0].has(values):
            program = Program(self.circuit, self._layout, values)
            self._prepared = prepared = program, FrozenMatrix(program)
        return prepared

    def _forms_for(self, program: Program, observables: Tensor, width: int) -> Forms:
        forms = self._forms
        if not (forms and forms.program is program and forms.observables is observables and forms.width == width):
            self._forms = forms = Forms(program, observables, width)
        return forms

    def _table_of(self, observables: Tensor) -> ndarray:
        table = self._table
        if table is None or not table.shows(observables):
            self._check_observables(observables, torch.float32)
            self._table = table = Table(observables)
        return table.array

    def _check_observables(self, observables: Tensor, dtype: torch.dtype) -> None:
        if observables.shape[0] != 2**self.circuit.n_qubits or observables.dtype != dtype:
            raise ValueError(
                f"observables must be {dtype} ({2**self.circuit.n_qubits}, outputs), got {observables.dtype} "
                f"{tuple(observables.shape)}."
            )

    def _check(self, state: Tensor, weights: Tensor, angles: Tensor | None) -> None:
        """The kernels check no bounds."""
        n_qubits, shape = self.circuit.n_qubits, self._weights_shape
        if weights.shape != shape:
            raise ValueError(f"weights must have the shape {shape}, got {tuple(weights.shape)}.")
        size = state.shape
        if len(size) != 3 or size[1] not in (1, 2) or size[2] > 2**n_qubits:
            raise ValueError(f"state must be (batch, 1 or 2, at most {2**n_qubits}), got {tuple(size)}.")
        found = (size[0], 0) if angles is None else angles.shape
        if found != (size[0], self.circuit.n_uploads):
            raise ValueError(f"angles must be {(size[0], self.circuit.n_uploads)}, got {tuple(found)}.")
        for tensor in (state,) if angles is None else (state, angles):
            if tensor.dtype != weights.dtype or tensor.device != weights.device:
                raise ValueError(
                    f"The circuit is {weights.dtype} on {weights.device}, and its input is {tensor.dtype} on "
                    f"{tensor.device}. Move one of them with .to()."
                )


def _on_kernels(weights: Tensor) -> bool:
    return weights.is_cpu and weights.dtype is torch.float32 and get_backend() != "pennylane"


def _or_empty(angles: Tensor | None, state: Tensor) -> Tensor:
    return state.new_empty(len(state), 0) if angles is None else angles
