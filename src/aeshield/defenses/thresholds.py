"""Pixels as bits: whether each lies above each of some thresholds."""

from typing import Annotated

import torch
from pydantic import Field, validate_call
from torch import Tensor

from aeshield.core.model import Model, Shape

_SOFTNESS = 0.1


class Thresholds(Model, kind="thresholds"):
    """Give each channel one plane for each threshold `at`, which is 1 where the pixel lies above it, and else 0.

    An attacker can only change the bits of thresholds that lie within the budget of a pixel.
    """

    _levels: Tensor

    @validate_call
    def __init__(self, *, image_shape: Shape, at: Annotated[tuple[float, ...], Field(min_length=1)] = (0.5,)) -> None:
        super().__init__(image_shape=image_shape, at=at)
        self.register_buffer("_levels", torch.tensor(at).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map images to bits (batch, channels × thresholds, height, width). The gradient is that of soft steps."""
        pixels = self.shaped(images)[:, :, None]
        bits = (pixels > self._levels).to(pixels.dtype)
        if images.requires_grad:
            soft = ((pixels - self._levels) / _SOFTNESS).sigmoid()
            bits = bits + (soft - soft.detach())
        return bits.flatten(1, 2)
