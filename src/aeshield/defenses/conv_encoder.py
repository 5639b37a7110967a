"""A small convolutional encoder, with no decoder: it is trained together with its head."""

from pydantic import NonNegativeFloat, PositiveInt, validate_call
from torch import Tensor, nn

from aeshield.core.layers import Dense, halving_convolutions
from aeshield.core.model import Model, Shape


class ConvEncoder(Model, kind="conv_encoder"):
    """Convolutions of stride 2 with these `channels`, one `hidden` layer, and a linear map to the `bottleneck`.

    With a `contrast`, each pixel x first becomes sigmoid(contrast × (x − 0.5)). That leaves an attacker little hold
    on pixels near 0 and 1, so it suits images that are nearly black and white.
    """

    @validate_call
    def __init__(
        self,
        *,
        image_shape: Shape,
        channels: tuple[PositiveInt, ...] = (16, 32),
        hidden: PositiveInt = 256,
        bottleneck: PositiveInt = 32,
        contrast: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(
            image_shape=image_shape, channels=channels, hidden=hidden, bottleneck=bottleneck, contrast=contrast
        )
        self.contrast = contrast
        self.layers, width = halving_convolutions(image_shape, channels, kernel=4)
        self.layers.extend([Dense(width, hidden), nn.ReLU(), Dense(hidden, bottleneck)])

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, channels, height, width) to codes (batch, bottleneck)."""
        images = self.shaped(images)
        return self.layers((self.contrast * (images - 0.5)).sigmoid() if self.contrast else images)

    encode = forward
