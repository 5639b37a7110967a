"""Amplitude embedding: images as states."""

import math

import torch
from torch import Tensor

from aeshield.core.model import Shape
from aeshield.quantum.circuit import check_qubits

_SAFE_NORMS = (1e-12, 1e12)  # between these, float32 squares neither vanish nor overflow


def embed(images: Tensor, n_qubits: int, dtype: torch.dtype) -> Tensor:
    """Map images (batch, ...) to real states (batch, 1, pixels) of unit norm."""
    return normalised(amplitudes(images, n_qubits, dtype))


def amplitudes(images: Tensor, n_qubits: int, dtype: torch.dtype) -> Tensor:
    """Map images (batch, ...) to real states (batch, 1, pixels) that are yet to be normalised."""
    state = as_rows(images, dtype)
    _check_room(n_qubits, state.shape[2])
    return state


def normalised(state: Tensor) -> Tensor:
    """Scale states (batch, parts, width) to unit norm.

    An all-black image has no direction, so it is read as an all-white one, in value and in gradient.
    """
    norms = torch.linalg.vector_norm(state, dim=(1, 2), keepdim=True)
    if not (state.is_cpu and torch.equal(norms.clamp(*_SAFE_NORMS), norms)):  # asking a GPU would wait for it
        peaks = state.detach().abs().amax((1, 2), keepdim=True)
        black = peaks == 0
        state = (state + black) / (peaks + black)
        norms = torch.linalg.vector_norm(state, dim=(1, 2), keepdim=True)
    return state * norms.reciprocal()


def as_rows(images: Tensor, dtype: torch.dtype) -> Tensor:
    """Map images (batch, ...) to (batch, 1, pixels)."""
    shape = images.shape
    if len(shape) < 2 or not (n_pixels := shape[1:].numel()):
        raise ValueError(f"images must have the shape (batch, ...) and some pixels, got {tuple(shape)}.")
    rows = images.reshape(shape[0], 1, n_pixels)
    return rows if rows.dtype == dtype else rows.to(dtype)


def fit_register(n_qubits: int | None, image_shape: Shape | None, *, at_least: int = 1) -> tuple[int, Shape]:
    """Fill in whichever is missing: the fewest qubits that hold the image, or the squarest image that fills them."""
    if n_qubits is None:
        if image_shape is None:
            raise ValueError("Give n_qubits, image_shape or both.")
        n_qubits = max(at_least, (math.prod(image_shape) - 1).bit_length())
    check_qubits(n_qubits)
    if image_shape is None:
        image_shape = (1, 2 ** (n_qubits // 2), 2 ** (n_qubits - n_qubits // 2))
    _check_room(n_qubits, math.prod(image_shape))
    return n_qubits, image_shape


def _check_room(n_qubits: int, n_pixels: int) -> None:
    if n_pixels > 2**n_qubits:
        raise ValueError(f"n_qubits={n_qubits} holds {2**n_qubits} pixels, got {n_pixels}. Add qubits or resize.")
