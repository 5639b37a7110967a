"""Bound the memory of an executor that leaves its gradients to autograd."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_BYTES_A_CHUNK = 2**29
_LIVE_STATES = 16  # what a step may hold at once, without gradients


def in_chunks(run: Callable[..., Tensor], *batches: Tensor, state_bytes: int, states_kept: int) -> Tensor:
    """Call `run` on a few rows at a time. Autograd keeps `states_kept` states a row, so it reruns each chunk."""
    rows = max(1, _BYTES_A_CHUNK // (state_bytes * max(states_kept, _LIVE_STATES)))
    if len(batches[0]) <= rows:
        return run(*batches)
    run = recomputed(run) if states_kept else run
    return torch.cat([run(*chunk) for chunk in zip(*(batch.split(rows) for batch in batches), strict=True)])


def fits(n_bytes: int) -> bool:
    return n_bytes <= _BYTES_A_CHUNK


def recomputed(run: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make `run` keep only its arguments for the backward pass."""
    return partial(checkpoint, run, use_reentrant=False)


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
