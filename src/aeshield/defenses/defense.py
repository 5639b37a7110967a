"""A front end before a classifier: the shape of every defense in both studies."""

from typing import Any

import torch
from torch import Tensor

from aeshield.core.model import Model
from aeshield.core.verdict import Verdict, as_verdict


class Defense(Model):
    """Classify what `front` makes of an image: a reconstruction or a code. `classifier` may be a defense itself.

    A front end returns a tensor, or a tensor and a fidelity (batch,), as the QAE does.
    """

    classifies = True

    def __init__(self, *, front: Any, classifier: Any) -> None:
        super().__init__(front=front, classifier=classifier)
        self.front, self.classifier = front, classifier

    def forward(self, images: Tensor) -> Verdict:
        """Judge images (batch, *image_shape) in [0, 1]."""
        return as_verdict(self.classifier(self.purify(images)[0]))

    def purify(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the classifier sees, and the front end's fidelity (batch,), which is 1 if it has none."""
        output = self.front(self.front.shaped(images) if isinstance(self.front, Model) else images)
        purified, fidelity = (output, torch.ones(len(output)).to(output)) if isinstance(output, Tensor) else output
        if fidelity.shape != images.shape[:1]:
            raise ValueError(f"A front end's second output is a fidelity (batch,), got {tuple(fidelity.shape)}.")
        return purified, fidelity
