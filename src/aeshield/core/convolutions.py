"""The convolutional trunk that the CNN and the convolutional encoder share."""

import math
from collections.abc import Sequence

from torch import nn

from aeshield.core.model import Shape


def halving_convolutions(image_shape: Shape, channels: Sequence[int], *, kernel: int) -> tuple[nn.Sequential, int]:
    """Return convolutions of stride 2 with ReLU, then a flattening, and the width of their output."""
    depth, *sides = image_shape
    layers = nn.Sequential()
    for n_outputs in channels:
        # This padding halves each side, rounding up, so that no border row is left out.
        rows, columns = ((kernel - 1 + side % 2) // 2 for side in sides)
        layers.extend([nn.Conv2d(depth, n_outputs, kernel, stride=2, padding=(rows, columns)), nn.ReLU(inplace=True)])
        depth, sides = n_outputs, [math.ceil(side / 2) for side in sides]
    return layers.append(nn.Flatten()), depth * math.prod(sides)
