"""Study 1's dense autoencoder. Trained on attacked images it is the DAE, and on clean ones the AE."""

import math
from itertools import pairwise
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn
from torch.nn.functional import pad

from aeshield.core.layers import matmul
from aeshield.core.model import Model, Shape


class Autoencoder(Model, kind="autoencoder"):
    """pixels - hidden - bottleneck - hidden reversed - pixels, then a sigmoid; weights from U(±init_range).

    Without an `activation` each half is one affine map. We then multiply its matrices first, from the
    narrow end, and apply the product to the batch: the same function and gradients for much less work.
    For that, both halves list their layers from the code outwards, each as a (narrow, wide) matrix.
    """

    @validate_call
    def __init__(
        self,
        *,
        image_shape: Shape,
        bottleneck: PositiveInt = 47,
        hidden: tuple[PositiveInt, ...] = (512, 256),
        activation: Literal["none", "relu"] = "none",
        init_range: PositiveFloat = 0.05,
    ) -> None:
        super().__init__(
            image_shape=image_shape, bottleneck=bottleneck, hidden=hidden, activation=activation, init_range=init_range
        )
        self.is_linear = activation == "none"
        shapes = list(pairwise([bottleneck, *reversed(hidden), math.prod(image_shape)]))
        self.encoder_weights, self.decoder_weights = (
            nn.ParameterList(torch.empty(shape).uniform_(-init_range, init_range) for shape in shapes) for _ in range(2)
        )
        self.encoder_biases = nn.ParameterList(torch.zeros(narrow) for narrow, _ in shapes)
        self.decoder_biases = nn.ParameterList(torch.zeros(wide) for _, wide in shapes)

    def forward(self, images: Tensor) -> Tensor:
        """Reconstruct images (batch, ...), in (0, 1)."""
        return self._decode(self.encode(images)).sigmoid_().view(images.shape)

    def encode(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to codes (batch, bottleneck)."""
        features = self.shaped(images).flatten(1)
        (matrix, offset), *outer = self._encoder_layers()
        for weight, bias in reversed(outer):
            features = (matmul(features, weight.T) + bias).relu()
        return matmul(features, matrix.T) + offset

    def _decode(self, codes: Tensor) -> Tensor:
        if self.is_linear:
            return matmul(pad(codes, (0, 1), value=1.0), self._decoder_product())
        (weight, bias), *outer = zip(self.decoder_weights, self.decoder_biases, strict=True)
        features = matmul(codes, weight) + bias
        for weight, bias in outer:
            features = matmul(features.relu(), weight) + bias
        return features

    def _encoder_layers(self) -> list[tuple[Tensor, Tensor]]:
        layers = list(zip(self.encoder_weights, self.encoder_biases, strict=True))
        if not self.is_linear:
            return layers
        (matrix, offset), *outer = layers
        for weight, bias in outer:
            matrix, offset = matmul(matrix, weight), offset.addmv(matrix, bias)
        return [(matrix, offset)]

    def _decoder_product(self) -> Tensor:
        """The bias rides along as a last row, which a code reads through an appended 1."""
        (weight, bias), *outer = zip(self.decoder_weights, self.decoder_biases, strict=True)
        affine = torch.cat([weight, bias[None]])
        for weight, bias in outer:
            affine = matmul(affine, weight) + pad(bias[None], (0, 0, len(affine) - 1, 0))
        return affine
