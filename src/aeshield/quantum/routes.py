"""Choose how a call is simulated, from its shapes and flags alone. `benchmarks/routes.py` times each gain."""

from typing import Literal

import torch
from torch import Tensor

from aeshield.core.runtime import get_backend
from aeshield.quantum.chunks import fits
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.cpu.simd import LANES

Route = Literal["pennylane", "density", "plain", "tiles", "single", "matrix", "forms"]

# Costs are in multiply-adds of a matrix product.
_KERNEL_COST = 1.2  # of a multiply-add in the kernels
_TORCH_COST = 3e6  # of the dozen torch operations around a product
_READ_COST = 12  # reading a matrix takes as long as multiplying this many states by it
_FROZEN_CALLS = 16  # a frozen circuit is taken to meet at least this many calls, as it does in any attack
_MOST_NUMBERS = 2**25  # in a matrix, or while forms are built: 128 MB


def choose_route(circuit: Circuit, state: Tensor, weights: Tensor, n_outputs: int) -> Route:
    """`n_outputs` is the number of means that are wanted, or 0 for whole states or their probabilities."""
    batch, parts, width = state.shape
    is_linear = parts == 1 and not circuit.n_uploads  # so that its basis states tell all about a circuit
    if get_backend() == "pennylane" or (weights.itemsize < 4 and not circuit.is_noisy):
        return "pennylane"
    if circuit.is_noisy:  # forms spare a density matrix an image: an attack is over 10 times as fast
        has_forms = is_linear and n_outputs and fits(state.itemsize * n_outputs * width**2)
        return "forms" if has_forms and (n_outputs < batch or not weights.requires_grad) else "density"
    if not (weights.is_cpu and weights.dtype is torch.float32):
        return "plain"
    if batch == 1 and n_outputs and circuit.n_qubits >= 13:
        return "single"  # a tile's other lanes would idle: from 17 qubits, training is 3 times as fast
    # The matrix makes an attack on a very deep circuit over 4 times as fast. Forms are there anyway, for noise.
    return _cheapest(circuit, batch, width, n_outputs, is_frozen=not weights.requires_grad) if is_linear else "tiles"


def _cheapest(circuit: Circuit, batch: int, width: int, n_outputs: int, *, is_frozen: bool) -> Route:
    """Weigh simulating the batch against simulating `width` basis states, and multiplying by what they give."""
    numbers, calls = 2 << circuit.n_qubits, _FROZEN_CALLS if is_frozen else 1

    def simulation(count: int) -> float:
        return _KERNEL_COST * LANES * -(-count // LANES) * circuit.n_layers * (circuit.n_qubits + 2) * numbers

    costs: dict[Route, float] = {"tiles": simulation(batch) - _TORCH_COST}
    if is_frozen and width * numbers <= _MOST_NUMBERS:
        costs["matrix"] = simulation(width) / calls + (batch + _READ_COST) * width * numbers
    if 0 < n_outputs * width <= min(numbers, _MOST_NUMBERS / numbers):
        costs["forms"] = (simulation(width) + n_outputs * width**2 * numbers) / calls + batch * n_outputs * width**2
    return min(costs, key=costs.__getitem__)
