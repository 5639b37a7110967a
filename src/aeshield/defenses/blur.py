"""A Gaussian blur: a control that shows what smoothing alone is worth."""

import torch
from pydantic import PositiveFloat, validate_call
from torch import Tensor

from aeshield.core.model import Model, Shape


class Blur(Model, kind="blur"):
    """Average each pixel with Gaussian weights, `sigma` pixels wide, over the pixels that lie in the image."""

    @validate_call
    def __init__(self, *, image_shape: Shape, sigma: PositiveFloat = 1.0) -> None:
        super().__init__(image_shape=image_shape, sigma=sigma)
        self.sigma = sigma

    def forward(self, images: Tensor) -> Tensor:
        """Blur images (batch, channels, height, width)."""
        rows, columns = (self._weights(side).to(images) for side in self.image_shape[1:])
        return (rows @ self.shaped(images) @ columns.T).view_as(images)

    def _weights(self, size: int) -> Tensor:
        positions = torch.arange(size, dtype=torch.float64) / self.sigma
        weights = (-((positions[:, None] - positions) ** 2) / 2).softmax(1)
        return weights.where(weights > 1e-12, 0)  # the far tails would be denormal numbers, which are slow
