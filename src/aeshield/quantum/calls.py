"""Take a batch through the CPU kernels and back.

A small circuit takes microseconds, as does each operation of torch's. So a call is one node of autograd's graph, from
pixels to means, and one kernel each way.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from aeshield.quantum import kernels, single
from aeshield.quantum.chunks import needs_gradient
from aeshield.quantum.plan import Layout, Plan
from aeshield.quantum.simd import LANES
from aeshield.quantum.threads import run_jobs

_WORK_FOR_A_THREAD = 10_000  # amplitudes × layers × tiles: less is done before another thread could start

NO_TABLE, _NO_STATES = np.empty((0, 0), np.float32), np.empty((0, 0, 0), np.float32)


def refuse_second_derivatives() -> None:
    """Call this in a backward pass, where `once_differentiable` would silently give a part of the answer."""
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "The float32 CPU kernels have no second derivatives. Use model.double(), or the pennylane back end."
        )


class TiledCall:
    """One batch's way through the kernels, and back."""

    def __init__(self, plan: Plan, shape: tuple[int, ...], angles: Tensor | None, observables: ndarray) -> None:
        self.plan, self.shape, self.observables = plan, shape, observables
        self.measures, self.uploads = observables is not NO_TABLE, angles is not None
        self.turns = NO_TABLE, NO_TABLE
        if angles is not None:
            halves = angles.detach() * 0.5
            self.turns = as_array(halves.cos()), as_array(halves.sin())
        # Whole tiles go to each thread. The deal is fixed, so that sums are the same on every run.
        tiles = -(-shape[0] // LANES)
        self.work = tiles * plan.places.size
        self.threads = threads = min(torch.get_num_threads(), tiles, self.work // _WORK_FOR_A_THREAD) or 1
        self.edges = [min(LANES * (tiles * thread // threads), shape[0]) for thread in range(threads + 1)]

    def forward(self, state: Tensor, *, keep: bool) -> tuple[Any, Tensor | None]:
        """Return the result, and the final states if they are that result or if we are to `keep` them."""
        plan, layout, edges = self.plan, self.plan.layout, self.edges
        final = state.new_empty((self.shape[0], 2, layout.size)) if keep or not self.measures else None
        means = state.new_empty((self.shape[0], self.observables.shape[1])) if self.measures else None
        arrays = as_array(state), self.turns, self.observables, as_array(final, _NO_STATES), as_array(means)

        def job(number: int) -> None:
            kernels.forward(
                edges[number], edges[number + 1], *arrays, plan.tables, layout.stages, layout.forward_sweeps
            )

        run_jobs(job, self.threads)
        return means if self.measures else final, final

    def backward(
        self,
        state: Tensor | None,
        final: Tensor | None,
        cotangent: Tensor,
        for_state: bool,
        for_weights: bool,
        for_angles: bool,
    ) -> tuple[Any, Any, Any]:
        """Return the gradients that are asked for."""
        plan, layout, edges = self.plan, self.plan.layout, self.edges
        of_state = cotangent.new_empty(self.shape) if for_state else None
        of_angles = cotangent.new_empty(self.turns[0].shape) if for_angles else None
        flat = as_array(cotangent if self.measures else cotangent.flatten(1))
        given = as_array(state, _NO_STATES), self.turns, self.observables, as_array(final, _NO_STATES), flat
        wanted = as_array(of_state) if for_state else np.empty((0, *self.shape[1:]), np.float32), as_array(of_angles)
        phase_sums, turn_sums = plan.new_sums(self.threads, wanted=for_weights)
        sweeps = layout.backward_sweeps if for_weights else layout.inverse_sweeps

        def job(number: int) -> None:
            sums = phase_sums[number], turn_sums[number]
            kernels.backward(
                edges[number], edges[number + 1], *given, *wanted, sums, plan.tables, layout.stages, sweeps
            )

        run_jobs(job, self.threads)
        of_weights = torch.from_numpy(plan.weight_gradient(phase_sums, turn_sums)) if for_weights else None
        return of_state, of_weights, of_angles


class SingleCall:
    """The same for means, on the kernels for one image at a time."""

    measures, uploads = True, True

    def __init__(
        self, layout: Layout, weights: ndarray, shape: tuple[int, ...], angles: Tensor | None, observables: ndarray
    ) -> None:
        self.tables, self.weights, self.shape, self.observables = layout.single_tables, weights, shape, observables
        self.work = len(layout.is_layer) * layout.size
        self.angles = np.empty((shape[0], weights.size + (0 if angles is None else angles.shape[1])))
        self.angles[:, : weights.size] = weights.ravel()
        if angles is not None:
            self.angles[:, weights.size :] = angles.detach().numpy()

    def forward(self, state: Tensor, *, keep: bool) -> tuple[Tensor, Tensor]:
        (size, outputs), batch = self.observables.shape, self.shape[0]
        final, means = state.new_empty((batch, 2, size)), state.new_empty((batch, outputs))
        single.forward(as_array(state), self.angles, self.observables, as_array(final), as_array(means), self.tables)
        return means, final

    def backward(
        self,
        state: Tensor | None,
        final: Tensor,
        cotangent: Tensor,
        for_state: bool,
        for_weights: bool,
        for_angles: bool,
    ) -> tuple[Any, Any, Any]:
        n_weights, of_state = self.weights.size, cotangent.new_empty(self.shape) if for_state else None
        of_all = cotangent.new_empty(self.angles.shape)
        first_wanted = 0 if for_weights else n_weights if for_angles else self.angles.shape[1]
        given = as_array(state, _NO_STATES), self.angles, self.observables, as_array(final), as_array(cotangent)
        single.backward(*given, as_array(of_state, _NO_STATES), as_array(of_all), first_wanted, self.tables)
        of_weights = of_all[:, :n_weights].sum(0).view(self.weights.shape) if for_weights else None
        return of_state, of_weights, of_all[:, n_weights:] if for_angles else None


def run_call(call: TiledCall | SingleCall, state: Tensor, weights: Tensor, angles: Tensor | None) -> Tensor:
    if needs_gradient(state, weights, angles):
        return _Run.apply(state, weights, angles, call)
    return call.forward(state, keep=False)[0]


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, state: Tensor, weights: Tensor, angles: Tensor | None, call: TiledCall | SingleCall
    ) -> Tensor:
        for_state, for_weights, _, _ = ctx.needs_input_grad
        result, final = call.forward(state, keep=True)
        ctx.call = call
        ctx.save_for_backward(
            state if for_state and call.measures else None,
            final if for_weights or call.measures or call.uploads else None,
        )
        return result

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        call, (for_state, for_weights, for_angles, _) = ctx.call, ctx.needs_input_grad
        if for_weights and (for_state or for_angles) and call.work >= _WORK_FOR_A_THREAD:
            for_weights = _is_awaited(ctx.next_functions[1][0])
        return *call.backward(*ctx.saved_tensors, cotangent, for_state, for_weights, for_angles), None


def _is_awaited(node: Any) -> bool:
    """Tell whether this backward pass goes to a node. An attack on a model that is not frozen skips its weights."""
    try:
        return torch._C._will_engine_execute_node(node)  # type: ignore[attr-defined, unused-ignore]
    except RuntimeError:  # torch's answer for a leaf that `autograd.grad` was asked for
        return True


def as_array(tensor: Tensor | None, missing: ndarray = NO_TABLE) -> ndarray:
    """View a tensor's numbers, in order. With gradients off, as they are in a `Function`, that needs no `detach`."""
    return missing if tensor is None else tensor.contiguous().numpy()
