"""The executor on our own kernels: float32, with adjoint gradients."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import pad

from aeshield.quantum.calls import NO_TABLE, SingleCall, TiledCall, as_array, run_call
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.plan import Layout, Plan
from aeshield.quantum.simd import LANES

_KERNEL_COST = 1.2  # the time of a multiply-add in the kernels, over that of one in a matrix product
_TORCH_COST = 3e6  # the time of the dozen torch operations around a matrix product, in its multiply-adds


class Program:
    """A circuit with a copy of its weights, and the plan made from them on first use."""

    def __init__(self, circuit: Circuit, layout: Callable[[], Layout], weights: ndarray) -> None:
        self.circuit, self._layout, self._weights = circuit, layout, weights.copy()

    def has(self, weights: ndarray) -> bool:
        return self._weights.tobytes() == weights.tobytes()

    def evolve(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to final states (batch, 2, amplitudes). `weights` equal ours, and receive the gradient."""
        size, final = (
            2**self.circuit.n_qubits,
            run_call(TiledCall(self.plan, state.shape, angles, NO_TABLE), state, weights, angles),
        )
        return final if size >= LANES else final[..., :size]

    def expectations(self, state: Tensor, weights: Tensor, observables: Tensor, angles: Tensor | None) -> Tensor:
        """Normalise states, and map them to the means (batch, outputs) of `observables` (amplitudes, outputs)."""
        shape, n_qubits = state.shape, self.circuit.n_qubits
        table = as_array(observables if 2**n_qubits >= LANES else pad(observables, (0, 0, 0, LANES - 2**n_qubits)))
        if _is_quicker_singly(shape[0], n_qubits, uploads=angles is not None):
            return run_call(SingleCall(self._layout(), self._weights, shape, angles, table), state, weights, angles)
        return run_call(TiledCall(self.plan, shape, angles, table), state, weights, angles)

    def weight_gradient(self, final: Tensor, cotangent: Tensor) -> Tensor:
        """Take the gradient of final states (batch, 2, amplitudes) back to the weights."""
        spare = (0, self.plan.layout.size - final.shape[2])
        call = TiledCall(self.plan, (len(final), 0, 0), None, NO_TABLE)
        return call.backward(None, pad(final, spare), pad(cotangent, spare), False, True, False)[1]

    def cost(self, batch: int) -> float:
        """The time to evolve a batch, in multiply-adds of a matrix product for each number of a final state."""
        return _KERNEL_COST * LANES * math.ceil(batch / LANES) * self.circuit.n_layers * (self.circuit.n_qubits + 2)

    def avoidable_cost(self, batch: int) -> float:
        """The part of `cost` that is left once torch has been called to multiply by a matrix instead."""
        return self.cost(batch) - _TORCH_COST / (2 << self.circuit.n_qubits)

    @property
    def weights(self) -> Tensor:
        return torch.from_numpy(self._weights)

    @cached_property
    def plan(self) -> Plan:
        return Plan(self._layout(), self._weights)


def _is_quicker_singly(batch: int, n_qubits: int, *, uploads: bool) -> bool:
    """A tile takes as long for one image as for all its lanes, but needs far fewer passes for each layer."""
    return (batch == 1 and n_qubits >= (8 if uploads else 13)) or (batch == 2 and n_qubits >= 16)
