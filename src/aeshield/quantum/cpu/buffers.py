"""The kernels' working memory: bring a tile's rows in, padded to whole vectors, and take their gradients out.

Rows are normalised here by the rule of `encodings.normalised`, while they are in the cache. Norms are float64, in which
no float32 square vanishes or overflows.
"""

import math

import numpy as np
from numpy import ndarray

from aeshield.quantum.cpu.jit import kernel, summing_kernel
from aeshield.quantum.cpu.simd import LANES

_LINE = 16  # floats in a cache line


@kernel
def new_tiles(length: int, count: int) -> ndarray:
    """Allocate tiles on cache lines. An odd number of lines apart, equal places do not compete for a cache set."""
    stride = length + 17 * _LINE
    memory = np.empty(count * stride + _LINE, np.float32)
    skipped = -np.int64(memory.ctypes.data // 4) % _LINE
    return memory[skipped : skipped + count * stride].reshape(count, stride)


@kernel
def new_rows(batch: ndarray, count: int) -> ndarray:
    """Make room for up to one tile's rows of a batch (batch, parts, width)."""
    return np.zeros((min(count, len(batch), LANES), batch.shape[1], -(-batch.shape[2] // LANES) * LANES), np.float32)


@summing_kernel
def read_rows(inputs: ndarray, first: int, count: int, rows: ndarray, normalise: bool) -> None:
    """Copy `count` inputs into `rows`."""
    for lane in range(count):
        lift, scale = _normaliser(inputs, first + lane) if normalise else (0.0, 1.0)
        for part in range(inputs.shape[1]):
            for i in range(inputs.shape[2]):
                rows[lane, part, i] = (inputs[first + lane, part, i] + lift) * scale


@summing_kernel
def write_gradients(
    inputs: ndarray, first: int, count: int, of_rows: ndarray, of_inputs: ndarray, normalise: bool
) -> None:
    """Apply the chain rule to `read_rows`: a unit vector does not change along itself."""
    parts, width = of_inputs.shape[1:]
    for lane in range(count):
        if not normalise:
            for part in range(parts):
                for i in range(width):
                    of_inputs[first + lane, part, i] = of_rows[lane, part, i]
            continue
        (lift, scale), along = _normaliser(inputs, first + lane), 0.0
        for part in range(parts):
            for i in range(width):
                along += (inputs[first + lane, part, i] + lift) * of_rows[lane, part, i]
        along *= scale * scale
        for part in range(parts):
            for i in range(width):
                across = of_rows[lane, part, i] - along * (inputs[first + lane, part, i] + lift)
                of_inputs[first + lane, part, i] = scale * across


@summing_kernel
def _normaliser(inputs: ndarray, row: int) -> tuple[float, float]:
    """Return what to add to a row, and what to multiply it by then."""
    total = 0.0
    for part in range(inputs.shape[1]):
        for i in range(inputs.shape[2]):
            total += np.float64(inputs[row, part, i]) * inputs[row, part, i]
    if total == 0:
        return 1.0, 1 / math.sqrt(inputs.shape[1] * inputs.shape[2])
    return 0.0, 1 / math.sqrt(total)
