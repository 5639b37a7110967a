"""Angle and data re-uploading encodings: images as the angles of an RY on each wire."""

import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn.functional import pad

from aeshield.core.model import Shape
from aeshield.core.precision import full_precision
from aeshield.quantum.circuit import MAX_QUBITS, check_qubits
from aeshield.quantum.embedding import as_rows
from aeshield.quantum.jit import kernel

_DEFAULT_QUBITS = 8  # at most, for re-uploading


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


@kernel
def upload(rows: ndarray, scale: ndarray, bias: ndarray) -> tuple[ndarray, ndarray]:
    """Return first states, and the angles that `Uploads` gives rows (batch, 1, at most a feature a wire)."""
    (layers, n_qubits), angles = bias.shape, np.empty((len(rows), bias.size), np.float32)
    for image in range(len(rows)):
        for layer in range(layers):
            for wire in range(n_qubits):
                turn = scale[layer, wire] * rows[image, 0, wire] if wire < rows.shape[2] else np.float32(0)
                angles[image, layer * n_qubits + wire] = bias[layer, wire] + turn
    return np.ones((len(rows), 1, 1), np.float32), angles


@kernel
def differentiate_upload(rows: ndarray, scale: ndarray, bias: ndarray, of_angles: ndarray) -> tuple[ndarray, ...]:
    """Apply the chain rule to `upload`, for each of its arguments."""
    of_rows, of_scale, of_bias = np.zeros_like(rows), np.zeros_like(scale), np.zeros_like(bias)
    layers, n_qubits = bias.shape
    for image in range(len(rows)):
        for layer in range(layers):
            for wire in range(n_qubits):
                of_angle = of_angles[image, layer * n_qubits + wire]
                of_bias[layer, wire] += of_angle
                if wire < rows.shape[2]:
                    of_scale[layer, wire] += of_angle * rows[image, 0, wire]
                    of_rows[image, 0, wire] += of_angle * scale[layer, wire]
    return of_rows, of_scale, of_bias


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
