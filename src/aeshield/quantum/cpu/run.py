"""Take a batch through the kernels and back, as one node of autograd's graph, from pixels to means."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from aeshield.quantum.cpu import single, tiles
from aeshield.quantum.cpu.plan import Layout, Plan
from aeshield.quantum.cpu.simd import LANES
from aeshield.quantum.cpu.threads import run_jobs

_WORK_FOR_A_THREAD = 100_000  # amplitudes × passes × tiles, some 50 µs: a second thread gains nothing on less

# A kernel takes an empty array for one that is not wanted.
_NO_TABLE: ndarray = np.empty((0, 0), np.float32)
_NO_STATES: ndarray = np.empty((0, 0, 0), np.float32)
_NO_SUMS = _NO_STATES, np.empty((0, 0, 0, 0), np.float32)

_Wanted = tuple[bool, bool, bool]  # the gradients of the state, the weights and the angles


def in_tiles(plan: Plan, state: Tensor, weights: Tensor, angles: Tensor | None, observables: Tensor | None) -> Tensor:
    """Map states to final states (batch, 2, at least `LANES`) or, normalised, to the means of `observables`.

    The `weights` are those of the plan, and receive the gradient.
    """
    return _Run.apply(state, weights, angles, _Tiles(plan, state, angles, observables), torch.is_grad_enabled())


def one_by_one(layout: Layout, state: Tensor, weights: Tensor, angles: Tensor | None, observables: Tensor) -> Tensor:
    """Give the same means, on the kernels for a single state."""
    return _Run.apply(state, weights, angles, _Single(layout, state, weights, angles, observables), True)


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Tensor, weights: Tensor, angles: Tensor | None, call: Any, has_graph: bool) -> Tensor:
        for_state, for_weights, *_ = ctx.needs_input_grad
        result, final = call.forward(state, keep=has_graph and any(ctx.needs_input_grad))
        measures, ctx.call = result is not final, call
        needs_final = for_weights or measures or angles is not None
        ctx.save_for_backward(state if for_state and measures else None, final if needs_final else None)
        return result

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # `once_differentiable` would silently give a part of the answer
            raise NotImplementedError(
                "The float32 kernels have no second derivatives. Use model.double() or the pennylane back end, "
                "or give a QNode max_diff=2."
            )
        for_state, for_weights, for_angles, *_ = ctx.needs_input_grad
        if for_weights and (for_state or for_angles):
            for_weights = _is_awaited(ctx.next_functions[1][0])
        return *ctx.call.backward(*ctx.saved_tensors, cotangent, (for_state, for_weights, for_angles)), None, None


class _Tiles:
    def __init__(self, plan: Plan, state: Tensor, angles: Tensor | None, observables: Tensor | None) -> None:
        self._plan, self._shape, self._table = plan, state.shape, _as_array(observables)
        if 0 < len(self._table) < LANES:  # rows for the idle wires
            self._table = np.pad(self._table, ((0, LANES - len(self._table)), (0, 0)))
        halves = _as_array(angles) / 2
        with np.errstate(invalid="ignore"):  # an infinite angle gives NaN
            self._turns = np.cos(halves), np.sin(halves)

    def forward(self, state: Tensor, *, keep: bool) -> tuple[Any, Tensor | None]:
        """Return the result, and the final states if they are that result or if we are to `keep` them."""
        measures = len(self._table) > 0
        final = state.new_empty((len(state), 2, self._plan.layout.size)) if keep or not measures else None
        means = state.new_empty((len(state), self._table.shape[1]))
        self._launch(_as_array(state), final, means=means)
        return means if measures else final, final

    def backward(self, state: Tensor | None, final: Tensor | None, cotangent: Tensor, wanted: _Wanted) -> Any:
        for_state, for_weights, for_angles = wanted
        of_state = cotangent.new_empty(self._shape) if for_state else None
        of_angles = cotangent.new_empty(self._turns[0].shape) if for_angles else None
        inputs = _as_array(state, np.empty((0, *self._shape[1:]), np.float32))
        sums = self._launch(inputs, final, None, cotangent.flatten(1), of_state, of_angles, for_weights)
        return of_state, torch.from_numpy(self._plan.weight_gradient(*sums)) if for_weights else None, of_angles

    def _launch(
        self,
        inputs: ndarray,
        final: Tensor | None,
        means: Tensor | None,
        cotangent: Tensor | None = None,
        of_state: Tensor | None = None,
        of_angles: Tensor | None = None,
        for_weights: bool = False,
    ) -> tuple[ndarray, ndarray]:
        """Deal the batch to the threads, and return their sums for the weights' gradient."""
        plan, batch = self._plan, self._shape[0]
        n_tiles = -(-batch // LANES)
        work = n_tiles * plan.layout.size * plan.layout.passes * (2 if for_weights else 1)
        threads = min(torch.get_num_threads(), n_tiles, work // _WORK_FOR_A_THREAD) or 1
        sums = plan.new_sums(threads) if for_weights else _NO_SUMS
        forwards = inputs, self._turns, self._table, _as_array(final, _NO_STATES), _as_array(means)
        backwards = _as_array(cotangent), _as_array(of_state, _NO_STATES), _as_array(of_angles), sums
        run_jobs(tiles.run, threads, (threads, batch, *forwards, *backwards, plan.tables, plan.layout.stages))
        return sums


class _Single:
    def __init__(self, layout: Layout, state: Tensor, weights: Tensor, angles: Tensor | None, table: Tensor) -> None:
        self._steps, self._shape, self._weights_shape = layout.single_tables, state.shape, weights.shape
        numbers = [weights.flatten().expand(len(state), -1), *([] if angles is None else [angles])]
        self._numbers, self._table = _as_array(torch.cat(numbers, 1).double()), _as_array(table)

    def forward(self, state: Tensor, *, keep: bool) -> tuple[Tensor, Tensor]:
        size, outputs = self._table.shape
        final, means = state.new_empty((len(state), 2, size)), state.new_empty((len(state), outputs))
        single.forward(_as_array(state), self._numbers, self._table, _as_array(final), _as_array(means), self._steps)
        return means, final

    def backward(self, state: Tensor | None, final: Tensor, cotangent: Tensor, wanted: _Wanted) -> Any:
        (for_state, for_weights, for_angles), n_weights = wanted, self._weights_shape.numel()
        of_state = cotangent.new_empty(self._shape) if for_state else None
        of_numbers = cotangent.new_zeros(self._numbers.shape)
        first_wanted = 0 if for_weights else n_weights if for_angles else self._numbers.shape[1]
        given = _as_array(state, _NO_STATES), self._numbers, self._table, _as_array(final), _as_array(cotangent)
        single.backward(*given, _as_array(of_state, _NO_STATES), _as_array(of_numbers), first_wanted, self._steps)
        of_weights = of_numbers[:, :n_weights].sum(0).view(self._weights_shape) if for_weights else None
        return of_state, of_weights, of_numbers[:, n_weights:] if for_angles else None


def _as_array(tensor: Tensor | None, missing: ndarray = _NO_TABLE) -> ndarray:
    return missing if tensor is None else tensor.detach().contiguous().numpy()


def _is_awaited(node: Any) -> bool:
    """Tell whether this backward pass goes to a node. An attack on a model that is not frozen skips its weights."""
    try:
        return torch._C._will_engine_execute_node(node)  # type: ignore[attr-defined, unused-ignore]
    except RuntimeError:  # torch's answer for a leaf that `autograd.grad` was asked for
        return True
