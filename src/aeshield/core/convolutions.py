"""Convolutions of stride 2, and the trunk of them that the CNN and the convolutional encoder share."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad
from torch.nn.grad import conv2d_weight

from aeshield.core.model import Shape
from aeshield.core.transforms import is_transformed

_FEW_CHANNELS = 3


def halving_convolutions(image_shape: Shape, channels: Sequence[int], *, kernel: int) -> tuple[nn.Sequential, int]:
    """Return convolutions of stride 2 with ReLU, then a flattening, and the width of their output."""
    depth, *sides = image_shape
    layers = nn.Sequential()
    for n_outputs in channels:
        # This padding halves each side, rounding up, so that no border row is left out.
        rows, columns = ((kernel - 1 + side % 2) // 2 for side in sides)
        layers.extend([Halving(depth, n_outputs, kernel, padding=(rows, columns)), nn.ReLU(inplace=True)])
        depth, sides = n_outputs, [math.ceil(side / 2) for side in sides]
    return layers.append(nn.Flatten()), depth * math.prod(sides)


class Halving(nn.Conv2d):
    """`nn.Conv2d` of stride 2, with a faster gradient for the pixels."""

    def __init__(self, depth: int, n_outputs: int, kernel: int, *, padding: tuple[int, int], bias: bool = True) -> None:
        super().__init__(depth, n_outputs, kernel, stride=2, padding=padding, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        is_attacked = input.requires_grad and not any(weight.requires_grad for weight in self.parameters())
        if is_attacked and _gains(input, self.weight):
            return _Halve.apply(input, self.weight, self.bias, self.padding)
        return super().forward(input)


class Doubling(nn.ConvTranspose2d):
    """`nn.ConvTranspose2d` of stride 2, 3×3 and with no bias, that is faster on the way to pixels."""

    def __init__(self, depth: int, n_outputs: int) -> None:
        super().__init__(depth, n_outputs, 3, stride=2, padding=1, output_padding=1, bias=False)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if output_size is None and _gains(input, self.weight):
            return _Double.apply(input, self.weight)
        return super().forward(input, output_size)


def _gains(batch: Tensor, weight: Tensor) -> bool:
    """On the way to an image's few channels, oneDNN's transposed convolution takes up to four times as long as ours."""
    is_plain = batch.is_cpu and batch.ndim == 4 and not (is_transformed() or torch.is_autocast_enabled("cpu"))
    return is_plain and weight.shape[1] <= _FEW_CHANNELS


def _transposed(features: Tensor, weight: Tensor, padding: Sequence[int], sides: Sequence[int]) -> Tensor:
    """Return the transposed convolution of stride 2, as (batch, channels, *sides).

    Even and odd rows and columns each see their own quarter of the kernel, so this is one plain convolution with four
    times the channels, interleaved.
    """
    depth, channels, kernel, _ = weight.shape
    half = math.ceil(kernel / 2)
    quarters = pad(weight, (0, kernel % 2, 0, kernel % 2)).reshape(depth, channels, half, 2, half, 2).flip(2, 4)
    phases = conv2d(features, quarters.permute(3, 5, 1, 0, 2, 4).flatten(0, 2), padding=half - 1)
    woven = phases.unflatten(1, (2, 2, channels)).permute(0, 4, 1, 5, 2, 3).flatten(3, 4).flatten(1, 2)
    cropped = woven.narrow(1, padding[0], sides[0]).narrow(2, padding[1], sides[1])
    return cropped.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)


class _Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.padding, ctx.sides = padding, images.shape[2:]
        return conv2d(images, weight, bias, stride=2, padding=padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _transposed(gradient, ctx.saved_tensors[0], ctx.padding, ctx.sides), None, None, None


class _Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(features, weight)
        return _transposed(features, weight, (1, 1), [2 * side for side in features.shape[2:]])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        features, weight = ctx.saved_tensors
        of_features = conv2d(gradient, weight, stride=2, padding=1)
        if not ctx.needs_input_grad[1]:
            return of_features, None
        return of_features, conv2d_weight(gradient, weight.shape, features, stride=2, padding=1)
