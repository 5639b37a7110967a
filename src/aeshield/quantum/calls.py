"""Take a batch through the CPU kernels and back, as one node of autograd's graph.

A small circuit takes microseconds, as does each operation of torch's. So the node spans all from pixels to means.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from aeshield.quantum import single
from aeshield.quantum.gradients import is_awaited, needs_gradient, refuse_second_derivatives
from aeshield.quantum.launch import NO_STATES, NO_TABLE, NO_TURNS, launch, turns_of
from aeshield.quantum.plan import Layout, Plan
from aeshield.quantum.simd import LANES

_WORTH_ASKING = 10_000  # amplitudes × stages × tiles: with less, the weights' gradient is quicker than the question


class TiledCall:
    """One batch's way through the kernels, and back."""

    def __init__(self, plan: Plan, shape: tuple[int, ...], angles: Tensor | None, observables: ndarray) -> None:
        self.plan, self.shape, self.observables = plan, shape, observables
        self.measures, self.uploads = observables is not NO_TABLE, angles is not None
        self.turns = NO_TURNS if angles is None else turns_of(as_array(angles.detach()))
        self.work = -(-shape[0] // LANES) * plan.places.size

    def forward(self, state: Tensor, *, keep: bool) -> tuple[Any, Tensor | None]:
        """Return the result, and the final states if they are that result or if we are to `keep` them."""
        plan, batch, table = self.plan, self.shape[0], self.observables
        final = state.new_empty((batch, 2, plan.layout.size)) if keep or not self.measures else None
        means = np.empty((batch, table.shape[1]), np.float32)
        launch(plan, batch, as_array(state), self.turns, table, finals=as_array(final, NO_STATES), means=means)
        return torch.from_numpy(means) if self.measures else final, final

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
        batch, parts, width = self.shape
        of_state = cotangent.new_empty(self.shape) if for_state else None
        of_angles = cotangent.new_empty(self.turns[0].shape) if for_angles else None
        _, of_weights = launch(
            self.plan,
            batch,
            np.empty((0, parts, width), np.float32) if state is None else as_array(state),
            self.turns,
            self.observables,
            finals=as_array(final, NO_STATES),
            cotangents=as_array(cotangent if self.measures else cotangent.flatten(1)),
            of_inputs=as_array(of_state, NO_STATES),
            of_angles=as_array(of_angles),
            for_weights=for_weights,
        )
        return of_state, torch.from_numpy(of_weights) if for_weights else None, of_angles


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
        given = as_array(state, NO_STATES), self.angles, self.observables, as_array(final), as_array(cotangent)
        single.backward(*given, as_array(of_state, NO_STATES), as_array(of_all), first_wanted, self.tables)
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
        if for_weights and (for_state or for_angles) and call.work >= _WORTH_ASKING:
            for_weights = is_awaited(ctx.next_functions[1][0])
        return *call.backward(*ctx.saved_tensors, cotangent, for_state, for_weights, for_angles), None


def as_array(tensor: Tensor | None, missing: ndarray = NO_TABLE) -> ndarray:
    """View a tensor's numbers, in order. With gradients off, as they are in a `Function`, that needs no `detach`."""
    return missing if tensor is None else tensor.contiguous().numpy()
