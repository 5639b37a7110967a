"""A front end before a classifier: the shape of every defense in both studies."""

from typing import Any

import torch
from torch import Tensor

from aeshield.core.model import Model
from aeshield.core.verdict import Verdict, as_verdict


class Defense(Model, kind="defense"):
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


class Encoder(Model, kind="encoder"):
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


@torch.no_grad()
def purified_images(model: Any, images: Tensor) -> Tensor | None:
    """Return, for showing, what a defense's front end makes of images; or None if that is no image."""
    model = getattr(model, "defense", model)  # inside a reject rule
    if not isinstance(model, Defense) or (purified := model.purify(images)[0]).shape != images.shape:
        return None
    if getattr(model.front, "kind", "") == "qae":  # its output has unit length, and no brightness of its own
        return purified / purified.amax((1, 2, 3), keepdim=True).clamp_min(1e-6)
    return purified
