"""A front end before a classifier: the shape of every defense in both studies."""

import math

import torch
from torch import Tensor

from aeshield.core.model import Model
from aeshield.core.verdict import Verdict, as_verdict


class Defense(Model):
    """Classify what `front` makes of an image: a reconstruction or a code. `classifier` may be a defense itself.

    A front end returns a tensor, or a tensor and a fidelity (batch,), as the QAE does.
    """

    def __init__(self, *, front: Model, classifier: Model) -> None:
        super().__init__(front=front, classifier=classifier)
        self.front, self.classifier = front, classifier

    def forward(self, images: Tensor) -> Verdict:
        """Judge images (batch, *image_shape) in [0, 1]."""
        return as_verdict(self.classifier(self.purify(images)[0]))

    def purify(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the classifier sees, and the front end's fidelity (batch,), which is 1 if it has none."""
        if images.shape[1:].numel() != math.prod(self.image_shape):
            raise ValueError(f"This defense takes images of shape {self.image_shape}, got {tuple(images.shape[1:])}.")
        output = self.front(images.reshape(-1, *self.image_shape))
        return (output, torch.ones(len(output)).to(output)) if isinstance(output, Tensor) else output
