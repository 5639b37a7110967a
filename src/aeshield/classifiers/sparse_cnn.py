"""A convolutional network that is built to be proved by intervals."""

import math

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn
from torch.nn.functional import conv2d

from aeshield.core.layers import Dense, matmul
from aeshield.core.model import Model, Shape

_FIRST_ROOTS = 1.2  # their deviation, times the square root of a unit's number of inputs


class SparseCNN(Model, kind="sparse_cnn"):
    """Convolutions, then dense `hidden` layers, each with BatchNorm and ReLU. Without `convolutions` it is an MLP.

    A convolution is (channels, kernel size, stride). Each weight is the cube of a learned number. An interval widens
    with the sum of a unit's absolute weights, and Adam would keep thousands of idle ones astir by about the learning
    rate. Their cubes stay at 0.
    """

    @validate_call
    def __init__(
        self,
        *,
        image_shape: Shape,
        n_classes: PositiveInt,
        convolutions: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] = ((32, 4, 2), (64, 4, 2)),
        hidden: tuple[PositiveInt, ...] = (256,),
    ) -> None:
        super().__init__(image_shape=image_shape, n_classes=n_classes, convolutions=convolutions, hidden=hidden)
        self.layers, (depth, *sides) = nn.Sequential(), image_shape
        for channels, kernel, stride in convolutions:
            # This padding divides each side by the stride, rounding up.
            pads = [max(math.ceil((kernel - 1 - (side - 1) % stride) / 2), 0) for side in sides]
            self.layers.extend([_Cubed((channels, depth, kernel, kernel), stride, pads), nn.BatchNorm2d(channels)])
            self.layers.append(nn.ReLU())
            depth, sides = (
                channels,
                [(side + 2 * pad - kernel) // stride + 1 for side, pad in zip(sides, pads, strict=True)],
            )
        self.layers.append(_Rows())
        width = depth * math.prod(sides)
        for units in hidden:
            self.layers.extend([_Cubed((units, width)), nn.BatchNorm1d(units), nn.ReLU()])
            width = units
        self.layers.append(Dense(width, n_classes))

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, channels, height, width) to logits (batch, classes)."""
        return self.layers(self.shaped(images))


class _Rows(nn.Module):
    """Flatten with the channels last, as convolutions lay them out. Any other order slows their gradients down."""

    def forward(self, planes: Tensor) -> Tensor:
        return planes.permute(0, 2, 3, 1).flatten(1)


class _Cubed(nn.Module):
    """A dense layer or a convolution, as its weights' `shape` has two axes or four. BatchNorm brings the bias."""

    def __init__(self, shape: tuple[int, ...], stride: int = 1, padding: list[int] | None = None) -> None:
        super().__init__()
        self.stride, self.padding = stride, padding
        self.roots = nn.Parameter(torch.randn(shape) * _FIRST_ROOTS / math.sqrt(math.prod(shape[1:])))

    def forward(self, inputs: Tensor) -> Tensor:
        weights = self.roots**3
        return conv2d(inputs, weights, None, self.stride, self.padding) if self.padding else matmul(inputs, weights.T)
