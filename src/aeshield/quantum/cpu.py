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

    def evolve(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states to final states (batch, 2, amplitudes). `weights` equal ours, and receive the gradient."""
        size, spare = 2**self.circuit.n_qubits, -state.shape[2] % LANES
        final = _Evolve.apply(pad(state, (0, spare)) if spare else state, weights, angles, self)
        return final if size >= LANES else final[..., :size]

    def weight_gradient(self, final: Tensor, cotangent: Tensor) -> Tensor:
        """Take the gradient of final states (batch, 2, amplitudes) back to the weights."""
        spare = (0, self.plan.layout.size - final.shape[2])
        no_turns, no_inputs = _turns(None, len(final)), (len(final), 0, 0)
        sums = _backward(self.plan, pad(final, spare), pad(cotangent, spare), no_turns, no_inputs)[1]
        return torch.from_numpy(self.plan.weight_gradient(*sums))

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
    def forward(ctx: Any, state: Tensor, weights: Tensor, angles: Tensor | None, program: Program) -> Tensor:
        ctx.program, ctx.shape, ctx.turns = program, state.shape, _turns(angles, len(state))
        final = _forward(program.plan, state, ctx.turns, (len(state), 2, program.plan.layout.size))
        if weights.requires_grad or program.circuit.n_uploads:
            ctx.save_for_backward(final)
        return final

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        for_state, for_weights, for_angles, _ = ctx.needs_input_grad
        if not (for_weights or ctx.program.circuit.n_uploads):
            return _forward(ctx.program.adjoint_plan, cotangent, ctx.turns, ctx.shape), None, None, None
        plan, (final,) = ctx.program.plan, ctx.saved_tensors
        shape = ctx.shape if for_state else (len(final), 0, 0)
        of_state, sums, of_turns = _backward(plan, final, cotangent, ctx.turns, shape)
        return (
            of_state if for_state else None,
            torch.from_numpy(plan.weight_gradient(*sums)) if for_weights else None,
            torch.from_numpy(of_turns).mT.flatten(0, 1)[: len(final)] / 2 if for_angles else None,
            None,
        )


def _turns(angles: Tensor | None, batch: int) -> ndarray:
    """Lay out the cosines and sines of the half angles (batch, uploads) as (tiles, uploads, 2, lanes)."""
    tiles = math.ceil(batch / LANES)
    if angles is None or not angles.shape[1]:
        return np.empty((tiles, 0, 2, LANES), np.float32)
    halves = pad(angles / 2, (0, 0, 0, -batch % LANES)).unflatten(0, (tiles, LANES)).mT.contiguous()
    return _array(torch.stack([halves.cos(), halves.sin()], 2))


def _forward(plan: Plan, state: Tensor, turns: ndarray, shape: tuple[int, ...]) -> Tensor:
    final, layout, shares = torch.empty(shape, dtype=torch.float32), plan.layout, _shares(plan, len(state))
    inputs, outputs = _array(state), _array(final)

    def job(number: int) -> None:
        rows = shares[number]
        kernels.forward(
            inputs[rows],
            outputs[rows],
            turns[rows.start // LANES :],
            *_tiles(layout, 1),
            *plan.tables,
            layout.forward_sweeps,
            layout.phase_sweeps,
            *layout.stages,
        )

    run_jobs(job, len(shares))
    return final


def _backward(
    plan: Plan, final: Tensor, cotangent: Tensor, turns: ndarray, shape: tuple[int, ...]
) -> tuple[Tensor, tuple[ndarray, ndarray], ndarray]:
    """Return the gradient of the input states, the sums that give the weights', and that of the half angles."""
    gradient, layout, shares = torch.empty(shape, dtype=torch.float32), plan.layout, _shares(plan, len(final))
    batches = _array(final), _array(cotangent), _array(gradient)
    sums, turn_gradients = plan.new_sums(len(shares)), np.empty((*turns.shape[:2], LANES), np.float32)

    def job(number: int) -> None:
        rows = shares[number]
        kernels.backward(
            *(batch[rows] for batch in batches),
            *(by_tile[rows.start // LANES :] for by_tile in (turns, turn_gradients)),
            *_tiles(layout, 2),
            *plan.tables,
            layout.backward_sweeps,
            layout.phase_sweeps,
            *layout.stages,
            *(copies[number] for copies in sums),
        )

    run_jobs(job, len(shares))
    return gradient, sums, turn_gradients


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
