"""Deal a batch of arrays to the threads, and run the kernel on each share."""

import numpy as np
import torch
from numpy import ndarray

from aeshield.quantum import kernels
from aeshield.quantum.losses import NO_LOSS
from aeshield.quantum.plan import Plan
from aeshield.quantum.simd import LANES
from aeshield.quantum.threads import run_jobs

_WORK_FOR_A_THREAD = 100_000  # amplitudes × passes × tiles, some 50 µs: a second thread gains nothing on less

NO_TABLE: ndarray = np.empty((0, 0), np.float32)
NO_STATES: ndarray = np.empty((0, 0, 0), np.float32)
NO_TURNS, NO_LABELS = (NO_TABLE, NO_TABLE), np.empty(0, np.int64)
_NO_SUMS, _HALF = (NO_STATES, np.empty((0, 0, 0, 0), np.float32)), np.array(0.5, np.float32)


def launch(
    plan: Plan,
    batch: int,
    inputs: ndarray,
    turns: tuple[ndarray, ndarray],
    observables: ndarray,
    *,
    scale: float = 1.0,
    finals: ndarray = NO_STATES,
    means: ndarray = NO_TABLE,
    loss: int = NO_LOSS,
    labels: ndarray = NO_LABELS,
    cotangents: ndarray = NO_TABLE,
    of_inputs: ndarray = NO_STATES,
    of_angles: ndarray = NO_TABLE,
    for_weights: bool = False,
) -> tuple[float, ndarray]:
    """Return the mean loss and the weights' gradient, where they are asked for. `kernels.run` describes the rest."""
    layout, threads = plan.layout, 1
    if batch > LANES:
        tiles = -(-batch // LANES)
        work = tiles * layout.size * layout.passes * (2 if loss != NO_LOSS or for_weights else 1)
        threads = min(torch.get_num_threads(), tiles, work // _WORK_FOR_A_THREAD) or 1
    sums = plan.new_sums(threads) if for_weights else _NO_SUMS
    given = inputs, turns, observables, scale, finals, means, loss, labels, cotangents, of_inputs, of_angles
    total = sum(run_jobs(kernels.run, threads, (threads, batch, *given, sums, plan.tables, layout.stages)))
    return total, plan.weight_gradient(*sums) if for_weights else NO_STATES


@np.errstate(invalid="ignore")  # an infinite angle gives NaN
def turns_of(angles: ndarray) -> tuple[ndarray, ndarray]:
    """Return the cosines and the sines of half of each angle (batch, uploads)."""
    halves = angles * _HALF
    return np.cos(halves), np.sin(halves)
