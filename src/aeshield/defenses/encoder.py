"""The first half of an autoencoder, as a front end."""

from typing import Any

from torch import Tensor

from aeshield.core.model import Model


class Encoder(Model):
    """Give the codes of any `autoencoder` that has an `encode` method."""

    def __init__(self, *, autoencoder: Model) -> None:
        super().__init__(autoencoder=autoencoder)
        if not hasattr(autoencoder, "encode"):
            raise ValueError(f"A model of kind {autoencoder.kind!r} has no code to classify: it lacks `encode`.")
        self.autoencoder: Any = autoencoder

    @property
    def n_parameters(self) -> int:
        weights = self.autoencoder.state_dict()
        return sum(tensor.numel() for name, tensor in weights.items() if not name.startswith("decoder"))

    def shaped(self, images: Tensor) -> Tensor:
        return self.autoencoder.shaped(images)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, *image_shape) to codes (batch, 1, 1, bottleneck): one row of an image."""
        return self.autoencoder.encode(images)[:, None, None]
