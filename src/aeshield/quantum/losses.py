"""The losses that the kernels know. Each takes a tile's means (outputs, lanes), of which `count` lanes are in use.

It returns their sum of losses, and writes the gradient of that sum, times `share`, to `of_means`.
"""

import math

import numpy as np
from numpy import ndarray

from aeshield.quantum.jit import kernel

NO_LOSS, CROSS_ENTROPY, INFIDELITY = range(3)


@kernel
def cross_entropy(means: ndarray, count: int, labels: ndarray, scale: float, share: float, of_means: ndarray) -> float:
    """The logits are `scale` × the means, and `scale` is positive."""
    total = 0.0
    for lane in range(count):
        top, odds, label = means[0, lane], 0.0, labels[lane]
        for output in range(len(means)):
            top = max(top, means[output, lane])
        for output in range(len(means)):
            of_means[output, lane] = math.exp(np.float32(scale * (means[output, lane] - top)))
            odds += of_means[output, lane]
        total += math.log(odds) - scale * (means[label, lane] - top)
        for output in range(len(means)):
            of_means[output, lane] = share * scale * (of_means[output, lane] / odds - (output == label))
    return total


@kernel
def infidelity(means: ndarray, count: int, share: float, of_means: ndarray) -> float:
    total = 0.0
    for lane in range(count):
        total += 1 - means[0, lane]
        of_means[0, lane] = -share
    return total


@kernel
def are_classes(labels: ndarray, n_classes: int) -> bool:
    return labels.min() >= 0 and labels.max() < n_classes
