"""Compress, then classify: an encoder and a head that are trained together."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from aeshield.core.model import Model, Shape, build
from aeshield.defenses.defense import Encoder


class Hidden(Model, kind="hidden"):
    """Give the code of an `encoder` to a `head`. Each is a recipe, such as `{"kind": "mlp", "hidden": [100]}`.

    An encoder that learns nothing, such as `thresholds`, hands on images, and the head may be a `hidden` in turn.
    """

    @validate_call
    def __init__(
        self, *, image_shape: Shape, n_classes: PositiveInt, encoder: Mapping[str, Any], head: Mapping[str, Any]
    ) -> None:
        super().__init__(image_shape=image_shape, n_classes=n_classes, encoder=dict(encoder), head=dict(head))
        front = _build_part("encoder", encoder, image_shape, n_classes)
        self.front = Encoder(autoencoder=front) if front.state_dict() else front
        with torch.no_grad():
            code_shape: Any = tuple(self.front(torch.ones(1, *image_shape)).shape[1:])
        self.classifier = _build_part("head", head, code_shape, n_classes)
        if not self.classifier.classifies:
            raise ValueError(f"A head of kind {self.classifier.kind!r} is no classifier.")

    @property
    def n_parameters(self) -> int:
        return self.front.n_parameters + self.classifier.n_parameters

    def prepare(self, inputs: Tensor) -> None:
        if isinstance(self.front, Encoder):
            self.front.autoencoder.prepare(inputs)
        if isinstance(self.classifier, Hidden):
            self.classifier.prepare(self.front(inputs).detach())

    def seen_by(self, part: nn.Module, inputs: Tensor) -> Tensor:
        return self.classifier.seen_by(part, self.front(inputs)) if part in self.classifier.modules() else inputs

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, channels, height, width) to logits (batch, classes)."""
        return self.classifier(self.front(images))


def _build_part(key: str, recipe: Mapping[str, Any], image_shape: Shape, n_classes: int) -> Model:
    options = dict(recipe)
    if "kind" not in options:
        raise ValueError(f"{key} needs a `kind`.")
    return build(options.pop("kind"), options, image_shape=image_shape, n_classes=n_classes)
