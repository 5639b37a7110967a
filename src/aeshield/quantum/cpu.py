"""The executor on our own kernels: float32, with adjoint gradients."""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import pad

from aeshield.quantum.calls import SingleCall, TiledCall, as_array, run_call
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.launch import NO_STATES, NO_TABLE, NO_TURNS, launch
from aeshield.quantum.plan import Layout, Plan
from aeshield.quantum.simd import LANES

_KERNEL_COST = 1.2  # the time of a multiply-add in the kernels, over that of one in a matrix product
_TORCH_COST = 3e6  # the time of the dozen torch operations around a matrix product, in its multiply-adds


class Program:
    """A circuit with a copy of its weights, and the plan made from them on first use."""

    def __init__(self, circuit: Circuit, layout: Callable[[], Layout], weights: ndarray) -> None:
        self.circuit, self._layout, self._weights = circuit, layout, weights.copy()
        self._bytes = weights.tobytes()
        self._plan: Plan | None = None

    def has(self, weights: ndarray) -> bool:
        return self._bytes == weights.tobytes()

    def evolve(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to final states (batch, 2, amplitudes). `weights` equal ours, and receive the gradient."""
        size = 2**self.circuit.n_qubits
        final = run_call(TiledCall(self.plan, state.shape, angles, NO_TABLE), state, weights, angles)
        return final if size >= LANES else final[..., :size]

    def expectations(self, state: Tensor, weights: Tensor, table: ndarray, angles: Tensor | None) -> Tensor:
        """Normalise states, and map them to the means (batch, outputs) of a `Table`'s array."""
        shape = state.shape
        if self.runs_singly(shape[0]):
            return run_call(SingleCall(self._layout(), self._weights, shape, angles, table), state, weights, angles)
        return run_call(TiledCall(self.plan, shape, angles, table), state, weights, angles)

    def runs_singly(self, batch: int) -> bool:
        """A tile takes as long for one image as for all its lanes, but needs far fewer passes for each layer."""
        n_qubits = self.circuit.n_qubits
        return (batch == 1 and n_qubits >= (8 if self.circuit.n_uploads else 13)) or (batch == 2 and n_qubits >= 16)

    def weight_gradient(self, final: Tensor, cotangent: Tensor) -> Tensor:
        """Take the gradient of final states (batch, 2, amplitudes) back to the weights."""
        spare = (0, self.plan.layout.size - final.shape[2])
        finals, flat = as_array(pad(final, spare)), as_array(pad(cotangent, spare).flatten(1))
        _, gradient = launch(
            self.plan, len(final), NO_STATES, NO_TURNS, NO_TABLE, finals=finals, cotangents=flat, for_weights=True
        )
        return torch.from_numpy(gradient)

    def cost(self, batch: int) -> float:
        """The time to evolve a batch, in multiply-adds of a matrix product for each number of a final state."""
        return _KERNEL_COST * LANES * -(-batch // LANES) * self.circuit.n_layers * (self.circuit.n_qubits + 2)

    def avoidable_cost(self, batch: int) -> float:
        """The part of `cost` that is left once torch has been called to multiply by a matrix instead."""
        return self.cost(batch) - _TORCH_COST / (2 << self.circuit.n_qubits)

    @property
    def weights(self) -> Tensor:
        return torch.from_numpy(self._weights)

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            self._plan = Plan(self._layout(), self._weights)
        return self._plan


class Table:
    """Constant observables (amplitudes, outputs) as the kernels take them, with rows for any idle wires."""

    def __init__(self, observables: Tensor) -> None:
        self._observables, self._address = observables, observables.data_ptr()
        array = as_array(observables)
        self.array = array if len(array) >= LANES else np.pad(array, ((0, LANES - len(array)), (0, 0)))

    def shows(self, observables: Tensor) -> bool:
        """The address tells if they have moved from under the array, as they do into shared memory."""
        return observables is self._observables and observables.data_ptr() == self._address
