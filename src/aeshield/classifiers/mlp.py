"""A fully connected ReLU network: study 1's target, its substitute, and the classifiers on codes."""

import math
from itertools import pairwise

from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from aeshield.core.layers import Dense
from aeshield.core.model import Model, Shape


class MLP(Model, kind="mlp"):
    """Layers of the `hidden` widths, with weights drawn from N(0, init_std²) and biases of 0."""

    @validate_call
    def __init__(
        self,
        *,
        image_shape: Shape,
        n_classes: PositiveInt,
        hidden: tuple[PositiveInt, ...] = (100, 100),
        init_std: PositiveFloat = 0.05,
    ) -> None:
        super().__init__(image_shape=image_shape, n_classes=n_classes, hidden=hidden, init_std=init_std)
        self.layers = nn.ModuleList()
        for n_inputs, n_outputs in pairwise([math.prod(image_shape), *hidden, n_classes]):
            layer = Dense(n_inputs, n_outputs)
            nn.init.normal_(layer.weight, std=init_std)
            nn.init.zeros_(layer.bias)
            self.layers.append(layer)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to logits (batch, classes)."""
        *hidden, last = self.layers
        features = self.shaped(images).flatten(1)
        for layer in hidden:
            features = layer(features).relu_()
        return last(features)
