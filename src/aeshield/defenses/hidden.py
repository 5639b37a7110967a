"""Compress, then classify: an encoder and a head that are trained together."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from aeshield.core.model import Model, Shape, build
from aeshield.defenses.defense import Encoder


class Hidden(Model, kind="hidden"):
    """Give the code of an `encoder` to a `head`. Each is a recipe, such as `{"kind": "mlp", "hidden": [100]}`."""

    @validate_call
    def __init__(
        self, *, image_shape: Shape, n_classes: PositiveInt, encoder: Mapping[str, Any], head: Mapping[str, Any]
    ) -> None:
        super().__init__(image_shape=image_shape, n_classes=n_classes, encoder=dict(encoder), head=dict(head))
        self.front = Encoder(autoencoder=_build_part("encoder", encoder, image_shape, n_classes))
        with torch.no_grad():
            width = self.front(torch.ones(1, *image_shape)).shape[-1]
        self.classifier = _build_part("head", head, (1, 1, width), n_classes)
        if not self.classifier.classifies:
            raise ValueError(f"A head of kind {self.classifier.kind!r} is no classifier.")

    @property
    def n_parameters(self) -> int:
        return self.front.n_parameters + self.classifier.n_parameters

    def prepare(self, inputs: Tensor) -> None:
        self.front.autoencoder.prepare(inputs)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, channels, height, width) to logits (batch, classes)."""
        return self.classifier(self.front(images))


def _build_part(key: str, recipe: Mapping[str, Any], image_shape: Shape, n_classes: int) -> Model:
    options = dict(recipe)
    if "kind" not in options:
        raise ValueError(f"{key} needs a `kind`.")
    return build(options.pop("kind"), options, image_shape=image_shape, n_classes=n_classes)
