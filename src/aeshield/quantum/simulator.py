"""Run a circuit, by the route that `routes` chooses for each call."""

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from aeshield.quantum.chunks import by_whole_tiles, needs_gradient
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.cpu import run as cpu
from aeshield.quantum.cpu.plan import Layout, Plan
from aeshield.quantum.density import states as density
from aeshield.quantum.encodings import normalised
from aeshield.quantum.plain import states as plain
from aeshield.quantum.readout import probabilities, product, read_forms
from aeshield.quantum.routes import Route, choose_route

_LIVE_STATES = 8  # what an image may need at once, with its gradient
_MOST_AT_ONCE = 2**22  # numbers


class Simulator:
    """Runs one circuit, and keeps what it worked out from the weights for as long as their values stay the same.

    A state is (batch, parts, at most 2**n_qubits). Only a circuit with uploads takes `angles` (batch, uploads).
    Observables are constant and diagonal: (amplitudes, outputs).
    """

    def __init__(self, circuit: Circuit) -> None:
        if circuit.is_noisy and circuit.n_qubits > density.MAX_NOISY_QUBITS:
            raise ValueError(
                f"Noise channels need a density matrix, so they take at most {density.MAX_NOISY_QUBITS} qubits, got "
                f"{circuit.n_qubits}: each state would be {4**circuit.n_qubits >> 18} MB, and gradients keep dozens. "
                "Shots and readout error have no such limit."
            )
        self.circuit, self._layout = circuit, cache(partial(Layout, circuit))
        self._memory: tuple[Tensor, dict[Hashable, Any]] = torch.empty(0), {}

    def __call__(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to final states (batch, 2, 2**n_qubits), linearly."""
        if self.circuit.is_noisy:
            raise ValueError("A circuit with noise channels has no final state vector, only probabilities.")
        return self._evolve(state, weights, angles)

    def probabilities(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to the probabilities (batch, 2**n_qubits) of their final readings."""
        final = self._evolve(state, weights, angles)
        return final if self.circuit.is_noisy else probabilities(final)

    def expectations(self, state: Tensor, weights: Tensor, observables: Tensor, angles: Tensor | None = None) -> Tensor:
        """Normalise states, and map them to the observables' means (batch, outputs)."""
        self._check(state, weights, angles, observables)

        def means(state: Tensor, angles: Tensor | None) -> Tensor:
            match self.route(state, weights, observables):
                case "tiles":
                    return cpu.in_tiles(self._plan(weights), state, weights, angles, observables)
                case "single":
                    return cpu.one_by_one(self._layout(), state, weights, angles, observables)
                case "forms":
                    forms = self._remembered(weights, self._forms, observables, state.shape[2])
                    return read_forms(forms, normalised(state)[:, 0])
            return product(self.probabilities(normalised(state), weights, angles), observables)

        is_whole = self.circuit.is_noisy or self.route(state, weights, observables) == "forms"
        return means(state, angles) if is_whole else self.in_chunks(means, state, angles)

    def route(self, state: Tensor, weights: Tensor, observables: Tensor | None = None) -> Route:
        return choose_route(self.circuit, state, weights, 0 if observables is None else observables.shape[1])

    def in_chunks(self, run: Callable[..., Any], *batches: Any, branches: int = 1) -> Any:
        """Call `run` on as many rows of the batches at a time as memory allows, if each has this many pure states."""
        state_bytes = 2 * max(batches[0].itemsize, 4) << self.circuit.n_qubits
        return by_whole_tiles(run, *batches, row_bytes=_LIVE_STATES * branches * state_bytes)

    @torch.no_grad()
    def quadratic_forms(self, weights: Tensor, observables: Tensor, width: int, starts: Tensor | None = None) -> Tensor:
        """Return the float64 symmetric A (outputs, width, width) with which a real state x has expectations xᵀ A x.

        If other gates come before this circuit, `starts` are what they make of the first basis states.
        """
        if self.circuit.n_uploads:
            raise ValueError(
                "This circuit's angles depend on its input, so its outputs are no quadratic forms and have no "
                "certificate. Those need amplitude encoding; use evaluate for other models."
            )
        forms = self._forms(weights, observables, width, torch.float64, starts)
        for form in forms:
            form.copy_((form + form.T) / 2)
        return forms

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulator, (self.circuit,)

    def _evolve(self, state: Tensor, weights: Tensor, angles: Tensor | None) -> Tensor:
        """Return final states or, with channels, their probabilities."""
        self._check(state, weights, angles)
        given = self.circuit, state, weights, state.new_empty(len(state), 0) if angles is None else angles
        match self.route(state, weights):
            case "pennylane":
                from aeshield.quantum.pennylane import reference  # PennyLane is slow to import, and may be missing

                return reference.evolve(*given)
            case "density":
                return density.probabilities(*given)
            case "plain":
                return plain.evolve(*given)
            case "matrix":
                matrix = self._remembered(weights, self._matrix, state.shape[2])
                return product(state[:, 0], matrix).unflatten(1, (2, -1))
        return self._in_tiles(state, weights, angles)

    def _in_tiles(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        return cpu.in_tiles(self._plan(weights), state, weights, angles, None)[..., : 2**self.circuit.n_qubits]

    def _plan(self, weights: Tensor) -> Plan:
        return self._remembered(weights.detach(), self._new_plan)

    def _new_plan(self, weights: Tensor) -> Plan:
        return Plan(self._layout(), weights.contiguous().numpy())

    def _matrix(self, weights: Tensor, width: int) -> Tensor:
        """Return the final states (width, 2 × amplitudes) of the first basis states."""
        basis = torch.eye(width).to(weights)[:, None]
        evolve = self._in_tiles if self.route(basis, weights) in ("tiles", "matrix") else self
        return evolve(basis, weights).flatten(1)

    def _forms(
        self,
        weights: Tensor,
        observables: Tensor,
        width: int,
        dtype: torch.dtype | None = None,
        starts: Tensor | None = None,
    ) -> Tensor:
        if self.circuit.is_noisy:
            return density.quadratic_forms(self.circuit, weights, observables.to(weights), width).to(dtype)
        finals = (self._matrix(weights, width) if starts is None else self(starts, weights).flatten(1)).to(dtype)
        # A few outputs at a time, or a certificate's products would not fit in memory.
        columns = observables.repeat(2, 1).T.split(max(1, _MOST_AT_ONCE // finals.numel()))
        products = [product((finals * some[:, None]).flatten(0, 1), finals.T) for some in columns]
        return torch.cat(products).view(-1, width, width)

    def _remembered(self, weights: Tensor, work_out: Callable[..., Any], *arguments: Hashable) -> Any:
        """Weights go by value: an edit through `.data` or NumPy leaves a tensor's version as it was."""
        if needs_gradient(weights):
            return work_out(weights, *arguments)
        with torch.inference_mode(False):  # a later call may need a gradient through the result
            known, found = self._memory
            if not ((known.dtype, known.device) == (weights.dtype, weights.device) and torch.equal(known, weights)):
                self._memory = known, found = weights.detach().clone(), {}
            if (key := (work_out.__name__, *arguments)) not in found:
                found[key] = work_out(known, *arguments)
        return found[key]

    def _check(self, state: Tensor, weights: Tensor, angles: Tensor | None, observables: Tensor | None = None) -> None:
        """The kernels check no bounds."""
        n_qubits, size = self.circuit.n_qubits, state.shape
        if weights.shape != (shape := (self.circuit.n_layers, n_qubits, 3)):
            raise ValueError(f"weights must have the shape {shape}, got {tuple(weights.shape)}.")
        if len(size) != 3 or size[1] not in (1, 2) or size[2] > 2**n_qubits:
            raise ValueError(f"state must be (batch, 1 or 2, at most {2**n_qubits}), got {tuple(size)}.")
        found = (size[0], 0) if angles is None else angles.shape
        if found != (size[0], self.circuit.n_uploads):
            raise ValueError(f"angles must be {(size[0], self.circuit.n_uploads)}, got {tuple(found)}.")
        if observables is not None and len(observables) != 2**n_qubits:
            raise ValueError(f"observables must be ({2**n_qubits}, outputs), got {tuple(observables.shape)}.")
        for tensor in (state, angles, observables):
            if tensor is not None and (tensor.dtype != weights.dtype or tensor.device != weights.device):
                raise ValueError(
                    f"The circuit is {weights.dtype} on {weights.device}, and its input is {tensor.dtype} on "
                    f"{tensor.device}. Move one of them with .to()."
                )
