"""A small convolutional network: the usual classical partner in transfer experiments."""

from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from aeshield.core.layers import Dense, halving_convolutions
from aeshield.core.model import Model, Shape


class CNN(Model, kind="cnn"):
    """5×5 convolutions of stride 2 with these `channels`, then one `hidden` layer, all with ReLU."""

    @validate_call
    def __init__(
        self,
        *,
        image_shape: Shape,
        n_classes: PositiveInt,
        channels: tuple[PositiveInt, ...] = (16, 32),
        hidden: PositiveInt = 100,
    ) -> None:
        super().__init__(image_shape=image_shape, n_classes=n_classes, channels=channels, hidden=hidden)
        self.layers, width = halving_convolutions(image_shape, channels, kernel=5)
        self.layers.extend([Dense(width, hidden), nn.ReLU(), Dense(hidden, n_classes)])

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, channels, height, width) to logits (batch, classes)."""
        return self.layers(self.shaped(images))
