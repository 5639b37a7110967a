"""Standardise images inside the model, so that a budget stays in pixels."""

import torch
from pydantic import PositiveFloat, validate_call
from torch import Tensor

from aeshield.core.model import Model, Shape


class Normalize(Model, kind="normalize"):
    """Map x to (x − mean) / std. Each is one number, one for each channel, or one for each feature."""

    _mean: Tensor
    _std: Tensor

    @validate_call
    def __init__(
        self, *, image_shape: Shape, mean: float | list[float], std: PositiveFloat | list[PositiveFloat]
    ) -> None:
        super().__init__(image_shape=image_shape, mean=mean, std=std)
        channels, n_features = image_shape[0], torch.Size(image_shape).numel()
        for name, values in (("mean", torch.tensor(mean)), ("std", torch.tensor(std))):
            if (count := values.numel()) not in (1, channels, n_features):
                raise ValueError(f"{name} must have 1, {channels} or {n_features} numbers, got {count}.")
            shape = image_shape if count == n_features else (count, 1, 1)
            self.register_buffer(f"_{name}", values.view(shape), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Standardise images (batch, ...)."""
        return ((self.shaped(images) - self._mean) / self._std).reshape(images.shape)
