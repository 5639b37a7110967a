"""Split a model into a VQC and the linear map before it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_TOLERANCE = 1e-4  # float32 rounding, relative to the front end's largest output


@dataclass(frozen=True)
class LinearFront:
    """The float64 map from pixels x to x @ basis @ gains + offset.

    The columns of `basis` (pixels, rank) are orthonormal, and span every move of the image that the VQC can see.
    """

    basis: Tensor
    gains: Tensor
    offset: Tensor

    def __call__(self, pixels: Tensor) -> Tensor:
        return pixels @ self.basis @ self.gains + self.offset


def split(model: Any, images: Tensor) -> tuple[LinearFront | None, Tensor]:
    """Return the front end (None if it changes nothing), and the VQC's unscaled quadratic forms on its output."""
    *layers, vqc = _chain(model)
    if not hasattr(vqc, "quadratic_forms"):
        raise TypeError(
            f"certify takes a VQC, alone or behind a linear front end; this model ends in {type(vqc).__name__}. "
            "Use evaluate for other models."
        )
    forms = vqc.quadratic_forms()
    front = _probe(nn.Sequential(*layers), images) if layers else None
    width = math.prod(images.shape[1:]) if front is None else len(front.offset)
    if width > forms.shape[1]:
        raise ValueError(f"The VQC's image_shape holds {forms.shape[1]} pixels, got {width}. Resize the images.")
    return front, forms[:, :width, :width] / getattr(vqc, "logit_scale", 1)  # the rest is padding, which stays 0


def _chain(model: Any) -> list[Any]:
    if isinstance(model, nn.Sequential) and len(model):
        return [*list(model)[:-1], *_chain(model[-1])]
    if hasattr(model, "front") and hasattr(model, "classifier"):
        return [model.front, *_chain(model.classifier)]
    return [model]


def _probe(front: Callable[[Tensor], Any], images: Tensor) -> LinearFront | None:
    """Read the front end's matrix off its answers to single pixels, and check it on other inputs."""

    def outputs(pixels: Tensor) -> Tensor:
        output = front(pixels.to(images.dtype).reshape(-1, *images.shape[1:]))
        if not isinstance(output, Tensor):
            raise ValueError(f"certify needs a linear front end that returns one tensor, got {type(output).__name__}.")
        return output.flatten(1).double()

    identity = torch.eye(math.prod(images.shape[1:]), dtype=torch.float64, device=images.device)
    # Probes far larger than the offset keep its rounding out of the matrix.
    offset = outputs(0 * identity[:1])[0]
    matrix = (outputs(1024 * identity) - offset) / 1024
    noise = torch.randn(64, len(identity), dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for pixels in (noise.to(images.device), images.flatten(1).double()):
        expected = pixels @ matrix + offset
        error = (outputs(pixels) - expected).abs()
        if len(pixels) and not error.max() <= _TOLERANCE * expected.abs().max():
            raise ValueError(
                f"certify needs a linear front end, and this one is off its linear map by {error.max():.3g}. "
                "Use evaluate for other models."
            )
    if matrix.shape == identity.shape and torch.equal(matrix, identity) and not offset.any():
        return None
    basis, gains = torch.linalg.qr(matrix)
    return LinearFront(basis, gains, offset)
