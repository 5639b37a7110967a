"""Amplitude embedding: images as states."""

import math

import torch
from torch import Tensor

from aeshield.core.model import Shape
from aeshield.quantum.circuit import MAX_QUBITS

_SAFE_NORMS = (1e-12, 1e12)  # between these, float32 squares neither vanish nor overflow


def embed(images: Tensor, n_qubits: int, dtype: torch.dtype) -> Tensor:
    """Map images (batch, ...) to real states (batch, 1, pixels) of unit norm.

    An all-black image has no direction, so it is read as an all-white one, in value and in gradient.
    """
    pixels = flatten(images, dtype)
    _check_room(n_qubits, pixels.shape[1])
    norms = torch.linalg.vector_norm(pixels, dim=1, keepdim=True)
    if not torch.equal(norms.clamp(*_SAFE_NORMS), norms):
        peaks = pixels.detach().abs().amax(1, keepdim=True)
        black = peaks == 0
        pixels = (pixels + black) / (peaks + black)
        norms = torch.linalg.vector_norm(pixels, dim=1, keepdim=True)
    return (pixels * norms.reciprocal()).unsqueeze(1)


def flatten(images: Tensor, dtype: torch.dtype) -> Tensor:
    """Map images (batch, ...) to rows (batch, pixels)."""
    if images.ndim < 2 or 0 in images.shape[1:]:
        raise ValueError(f"images must have the shape (batch, ...) and some pixels, got {tuple(images.shape)}.")
    return images.flatten(1).to(dtype)


def fit_register(n_qubits: int | None, image_shape: Shape | None, *, at_least: int = 1) -> tuple[int, Shape]:
    """Fill in whichever is missing: the fewest qubits that hold the image, or the squarest image that fills them."""
    if n_qubits is None:
        if image_shape is None:
            raise ValueError("Give n_qubits, image_shape or both.")
        n_qubits = max(at_least, (math.prod(image_shape) - 1).bit_length())
    if n_qubits > MAX_QUBITS:
        raise ValueError(
            f"n_qubits is at most {MAX_QUBITS} ({2**MAX_QUBITS} pixels), got {n_qubits}. Resize the images."
        )
    if image_shape is None:
        image_shape = (1, 2 ** (n_qubits // 2), 2 ** (n_qubits - n_qubits // 2))
    _check_room(n_qubits, math.prod(image_shape))
    return n_qubits, image_shape


def _check_room(n_qubits: int, n_pixels: int) -> None:
    if n_pixels > 2**n_qubits:
        raise ValueError(f"n_qubits={n_qubits} holds {2**n_qubits} pixels, got {n_pixels}. Add qubits or resize.")
