"""Bit-depth reduction: a control that shows what rounding alone is worth."""

from typing import Annotated

from pydantic import Field, validate_call
from torch import Tensor

from aeshield.core.model import Model, Shape


class BitDepth(Model, kind="bit_depth"):
    """Round each pixel to one of 2**bits levels in [0, 1]."""

    @validate_call
    def __init__(self, *, image_shape: Shape, bits: Annotated[int, Field(ge=1, le=8)] = 1) -> None:
        super().__init__(image_shape=image_shape, bits=bits)
        self.top_level = 2**bits - 1

    def forward(self, images: Tensor) -> Tensor:
        """Round images (batch, ...). The gradient is the identity's, as an informed attacker would take it."""
        rounded = (self.shaped(images).detach().clamp(0, 1) * self.top_level).round() / self.top_level
        return rounded.view_as(images) + (images - images.detach() if images.requires_grad else 0)
