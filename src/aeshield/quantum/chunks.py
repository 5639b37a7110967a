"""Bound the memory of a call, by running a few rows of its batch at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from aeshield.quantum.cpu.simd import LANES

_BYTES_A_CHUNK = 2**29
_LIVE_STATES = 16  # what a step may hold at once, without gradients


def in_chunks(run: Callable[..., Tensor], *batches: Tensor, state_bytes: int, states_kept: int) -> Tensor:
    """Call `run` on a few rows at a time. Autograd keeps `states_kept` states a row, so it reruns each chunk."""
    rows = max(1, _BYTES_A_CHUNK // (state_bytes * max(states_kept, _LIVE_STATES)))
    return _by_rows(run, batches, rows, recompute=states_kept > 0)


def by_whole_tiles(run: Callable[..., Any], *batches: Any, row_bytes: int) -> Any:
    """Do the same where gradients are adjoint ones. A chunk leaves no lane and no thread of the kernels idle."""
    if batches[0].shape[0] * row_bytes <= _BYTES_A_CHUNK:
        return run(*batches)
    step = LANES * torch.get_num_threads() if batches[0].is_cpu else 1
    return _by_rows(
        run, batches, step * max(1, _BYTES_A_CHUNK // (step * row_bytes)), recompute=torch.is_grad_enabled()
    )


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def fits(n_bytes: int) -> bool:
    return n_bytes <= _BYTES_A_CHUNK


def recomputed(run: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make `run` keep only its arguments for the backward pass."""
    return partial(checkpoint, run, use_reentrant=False)


def _by_rows(run: Callable[..., Any], batches: tuple[Any, ...], rows: int, *, recompute: bool) -> Any:
    """A batch after the first may be None, and `run` may return a tuple."""
    if len(batches[0]) <= rows:
        return run(*batches)
    run, count = recomputed(run) if recompute else run, -(-len(batches[0]) // rows)
    chunks = zip(*([None] * count if batch is None else batch.split(rows) for batch in batches), strict=True)
    results = [run(*chunk) for chunk in chunks]
    return tuple(map(torch.cat, zip(*results, strict=True))) if isinstance(results[0], tuple) else torch.cat(results)
