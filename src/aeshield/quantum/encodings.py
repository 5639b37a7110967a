"""How an image enters a circuit: as its first state's amplitudes, or as the angles of an RY on each wire."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from aeshield.core.model import Shape
from aeshield.core.torch_modes import full_precision
from aeshield.quantum.circuit import MAX_QUBITS, check_qubits

_SAFE_NORMS = (1e-12, 1e12)  # between these, float32 squares neither vanish nor overflow
_DEFAULT_QUBITS = 8  # at most, for re-uploading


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


class Uploads(nn.Module):
    """In layer l, wire q turns by bias[l, q] + Σ scale[l, j] · x[j], over the features j with j mod n_qubits = q.

    At first a wire's angle runs from 0 to π as its features run from 0 to 1. Unless it is `trainable`, it stays so.
    """

    scale: Tensor
    bias: Tensor

    def __init__(self, n_features: int, n_qubits: int, n_layers: int, *, trainable: bool) -> None:
        super().__init__()
        self.rounds = math.ceil(n_features / n_qubits)
        scale, bias = torch.full((n_layers, n_features), math.pi / self.rounds), torch.zeros(n_layers, n_qubits)
        if trainable:
            self.scale, self.bias = nn.Parameter(scale), nn.Parameter(bias)
        else:
            self.register_buffer("scale", scale, persistent=False)
            self.register_buffer("bias", bias, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to angles (batch, layers × qubits)."""
        scale, bias = self.scale, self.bias
        features, n_features, n_qubits = as_rows(images, scale.dtype), scale.shape[1], bias.shape[1]
        if features.shape[2] != n_features:
            raise ValueError(f"This encoding takes {n_features} features, got {features.shape[2]}.")
        if n_features == n_qubits:
            return torch.addcmul(bias, features, scale).flatten(1)
        spare = (0, -n_features % n_qubits)
        features, scale = (pad(rows, spare).unflatten(1, (self.rounds, n_qubits)) for rows in (features[:, 0], scale))
        with full_precision(features):
            return (torch.einsum("brq,lrq->blq", features, scale) + bias).flatten(1)


def fit_wires(n_qubits: int | None, image_shape: Shape | None, *, at_least: int, shared: bool) -> tuple[int, Shape]:
    """Fill in whichever is missing, with a wire for each feature. Where wires can be `shared`, with a few wires."""
    if n_qubits is None:
        if image_shape is None:
            raise ValueError("Give n_qubits, image_shape or both.")
        n_qubits = max(at_least, min(math.prod(image_shape), _DEFAULT_QUBITS if shared else MAX_QUBITS))
    image_shape = image_shape or (1, 1, n_qubits)
    check_qubits(n_qubits)
    if not shared and math.prod(image_shape) > n_qubits:
        raise ValueError(
            f"encoding='angle' needs a qubit for each of the {math.prod(image_shape)} features, and has {n_qubits} "
            f"(at most {MAX_QUBITS}). Use encoding='reuploading', or compress the images first."
        )
    return n_qubits, image_shape


def _check_room(n_qubits: int, n_pixels: int) -> None:
    if n_pixels > 2**n_qubits:
        raise ValueError(f"n_qubits={n_qubits} holds {2**n_qubits} pixels, got {n_pixels}. Add qubits or resize.")
