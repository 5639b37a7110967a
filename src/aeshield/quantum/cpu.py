"""The executor on our own kernels: float32, with adjoint gradients."""

import math
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import pad

from aeshield.quantum import kernels
from aeshield.quantum.circuit import Circuit, adjoint_weights
from aeshield.quantum.plan import Layout, Plan, layout_of
from aeshield.quantum.simd import LANES
from aeshield.quantum.threads import run_jobs

_WORK_FOR_A_THREAD = 2**14  # amplitudes × layers × tiles: less is done before another thread could start
_KERNEL_COST = 1.2  # the time of a multiply-add in the kernels, over that of one in a matrix product


class Program:
    """A circuit with a copy of its weights, and the plans made from them on first use."""

    def __init__(self, circuit: Circuit, weights: Tensor) -> None:
        self.circuit = circuit
        self.weights = weights.detach().clone()

    def evolve(self, state: Tensor, weights: Tensor) -> Tensor:
        """Map states to final states (batch, 2, amplitudes). `weights` equal ours, and receive the gradient."""
        size, spare = 2**self.circuit.n_qubits, -state.shape[2] % LANES
        final = _Evolve.apply(pad(state, (0, spare)) if spare else state, weights, self)
        return final if size >= LANES else final[..., :size]

    def weight_gradient(self, final: Tensor, cotangent: Tensor) -> Tensor:
        """Take the gradient of final states (batch, 2, amplitudes) back to the weights."""
        spare = (0, self.plan.layout.size - final.shape[2])
        return _backward(self.plan, pad(final, spare), pad(cotangent, spare), (len(final), 0, 0))[1]

    def cost(self, batch: int) -> float:
        """The time to evolve a batch, in multiply-adds of a matrix product for each number of a final state."""
        return _KERNEL_COST * LANES * math.ceil(batch / LANES) * self.circuit.n_layers * (self.circuit.n_qubits + 2)

    @cached_property
    def plan(self) -> Plan:
        return Plan(layout_of(self.circuit), self.weights.numpy())

    @cached_property
    def adjoint_plan(self) -> Plan:
        return Plan(layout_of(self.circuit.adjoint()), adjoint_weights(self.weights).numpy())


def refuse_second_derivatives() -> None:
    """Call this in a backward pass, where `once_differentiable` would silently give a part of the answer."""
    if torch.is_grad_enabled():
        raise NotImplementedError("The numba back end has no second derivatives. Use the pennylane back end.")


class _Evolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Tensor, weights: Tensor, program: Program) -> Tensor:
        final = _forward(program.plan, state, (len(state), 2, program.plan.layout.size))
        ctx.program, ctx.shape = program, state.shape
        if weights.requires_grad:
            ctx.save_for_backward(final)
        return final

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        refuse_second_derivatives()
        for_state, for_weights, _ = ctx.needs_input_grad
        if not for_weights:
            return _forward(ctx.program.adjoint_plan, cotangent, ctx.shape), None, None
        shape = ctx.shape if for_state else (len(cotangent), 0, 0)
        (final,) = ctx.saved_tensors
        state_gradient, weight_gradient = _backward(ctx.program.plan, final, cotangent, shape)
        return state_gradient if for_state else None, weight_gradient, None


def _forward(plan: Plan, state: Tensor, shape: tuple[int, ...]) -> Tensor:
    final, layout, shares = torch.empty(shape, dtype=torch.float32), plan.layout, _shares(plan, len(state))
    inputs, outputs = _array(state), _array(final)

    def job(number: int) -> None:
        rows, (tile,) = shares[number], _tiles(layout, 1)
        kernels.forward(inputs[rows], outputs[rows], tile, *plan.tables, layout.forward_sweeps, layout.last_sweeps)

    run_jobs(job, len(shares))
    return final


def _backward(plan: Plan, final: Tensor, cotangent: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    gradient, layout, shares = torch.empty(shape, dtype=torch.float32), plan.layout, _shares(plan, len(final))
    batches = _array(final), _array(cotangent), _array(gradient)
    phase_sums, turn_sums = plan.new_sums(len(shares))

    def job(number: int) -> None:
        kernels.backward(
            *(batch[shares[number]] for batch in batches),
            *_tiles(layout, 2),
            *plan.tables,
            layout.backward_sweeps,
            layout.last_sweeps,
            phase_sums[number],
            turn_sums[number],
        )

    run_jobs(job, len(shares))
    return gradient, torch.from_numpy(plan.weight_gradient(phase_sums, turn_sums))


def _shares(plan: Plan, batch: int) -> list[slice]:
    """Deal whole tiles to the threads. The deal is fixed, so that sums are the same on every run."""
    tiles = math.ceil(batch / LANES)
    threads = max(1, min(torch.get_num_threads(), tiles, tiles * plan.places.size // _WORK_FOR_A_THREAD))
    return [slice(*ends) for ends in pairwise(LANES * (tiles * thread // threads) for thread in range(threads + 1))]


def _tiles(layout: Layout, count: int) -> list[ndarray]:
    """Allocate tiles on cache lines. An odd number of lines apart, equal places do not compete for a cache set."""
    length = 2 * LANES * layout.size
    stride = length + 17 * LANES
    memory = torch.empty(count * stride, dtype=torch.float32).numpy()  # torch aligns to 64 bytes, numpy does not
    return [memory[start : start + length] for start in range(0, len(memory), stride)]


def _array(tensor: Tensor) -> ndarray:
    return np.ascontiguousarray(tensor.detach().numpy())
