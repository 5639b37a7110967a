"""Study 2's classical baseline: a convolutional autoencoder without biases."""

import math
from typing import Any

from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from aeshield.core.layers import Dense
from aeshield.core.model import Model, Shape

_LAYER: dict[str, Any] = dict(kernel_size=3, stride=2, padding=1, bias=False)


class CAE(Model, kind="cae"):
    """Two 3×3 convolutions of stride 2, a dense layer to the `bottleneck`, and the way back, then a sigmoid."""

    @validate_call
    def __init__(
        self, *, image_shape: Shape, bottleneck: PositiveInt = 20, channels: tuple[PositiveInt, PositiveInt] = (16, 32)
    ) -> None:
        super().__init__(image_shape=image_shape, bottleneck=bottleneck, channels=channels)
        (depth, height, width), (outer, inner) = image_shape, channels
        grid = (inner, math.ceil(height / 4), math.ceil(width / 4))
        self.encoder = nn.Sequential(
            nn.Conv2d(depth, outer, **_LAYER),
            nn.ReLU(inplace=True),
            nn.Conv2d(outer, inner, **_LAYER),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            Dense(math.prod(grid), bottleneck, bias=False),
        )
        self.decoder = nn.Sequential(
            Dense(bottleneck, math.prod(grid), bias=False),
            nn.ReLU(),
            nn.Unflatten(1, grid),
            nn.ConvTranspose2d(inner, outer, output_padding=1, **_LAYER),
            nn.ReLU(inplace=True),
            nn.ConvTranspose2d(outer, depth, output_padding=1, **_LAYER),
            nn.Sigmoid(),
        )

    def forward(self, images: Tensor) -> Tensor:
        """Reconstruct images (batch, channels, height, width), in (0, 1)."""
        _, height, width = self.image_shape  # the decoder rounds each side up to 4s
        return self.decoder(self.encode(images))[..., :height, :width].reshape(images.shape)

    def encode(self, images: Tensor) -> Tensor:
        """Map images (batch, channels, height, width) to codes (batch, bottleneck)."""
        return self.encoder(self.shaped(images))
