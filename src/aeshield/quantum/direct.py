"""Take images through the CPU kernels with no operation of torch's, each of which outlasts a small circuit.

These functions return None for any call that is not plainly theirs, a wrong one included. Their caller then takes the
ordinary way, which has every other executor and every error message.
"""

from itertools import compress

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, from_numpy

from aeshield.core.model import Step
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.gradients import needs_gradient
from aeshield.quantum.launch import NO_LABELS, NO_STATES, NO_TABLE, NO_TURNS, launch, turns_of
from aeshield.quantum.losses import CROSS_ENTROPY, INFIDELITY, are_classes
from aeshield.quantum.simulator import Simulator
from aeshield.quantum.uploads import differentiate_upload, upload


def means(simulator: Simulator, observables: Tensor, images: Tensor, weights: Tensor) -> Tensor | None:
    """Map amplitude-encoded images (batch, ...) to means (batch, outputs), if they need no gradient."""
    if needs_gradient(images, weights) or (rows := _as_rows(images)) is None:
        return None
    if not (found := simulator.for_tiles(rows.shape, weights, observables, False, False)):
        return None
    plan, table = found
    result = np.empty((len(rows), table.shape[1]), np.float32)
    launch(plan, len(rows), rows, NO_TURNS, table, means=result)
    return from_numpy(result)


def step(
    simulator: Simulator,
    observables: Tensor,
    images: Tensor,
    labels: Tensor | None,
    weights: Tensor,
    encoding: tuple[Tensor, Tensor] | tuple[()] = (),
    *,
    of_images: bool,
    scale: float = 1.0,
) -> Step | None:
    """Differentiate the cross-entropy of `scale` × the means, or without labels 1 − the only mean.

    `encoding` is the scale and the bias of any `Uploads`.
    """
    learning = [parameter.requires_grad for parameter in (weights, *encoding)]
    if (rows := _as_rows(images)) is None or not (of_images or any(learning)):
        return None
    batch, inputs, turns, of_inputs, of_angles = len(rows), rows, NO_TURNS, NO_STATES, NO_TABLE
    arrays: tuple[ndarray, ...] | None = ()
    if encoding:
        if (arrays := _as_encoding(*encoding, rows, simulator.circuit)) is None:
            return None
        inputs, angles = upload(rows, *arrays)
        turns, of_angles = turns_of(angles), angles  # their room serves again
    elif of_images:
        of_inputs = np.empty_like(rows)
    if not (found := simulator.for_tiles(inputs.shape, weights, observables, of_images, learning[0])):
        return None
    plan, table = found
    if (classes := NO_LABELS if labels is None else _as_classes(labels, batch, table.shape[1])) is None:
        return None

    outputs = np.empty((batch, table.shape[1]), np.float32)
    loss, of_weights = launch(
        plan,
        batch,
        inputs,
        turns,
        table,
        scale=scale,
        means=outputs,
        loss=INFIDELITY if labels is None else CROSS_ENTROPY,
        labels=classes,
        of_inputs=of_inputs,
        of_angles=of_angles,
        for_weights=learning[0] and not of_images,
    )
    gradients = [of_weights]
    if arrays:
        of_inputs, *of_encoding = differentiate_upload(rows, *arrays, of_angles)
        gradients += of_encoding
    wanted = [of_inputs.reshape(images.shape)] if of_images else compress(gradients, learning)
    return Step(loss, from_numpy(outputs[:, 0] if labels is None else outputs), tuple(map(from_numpy, wanted)))


def _as_floats(tensor: Tensor) -> ndarray | None:
    return tensor.contiguous().numpy(force=True) if tensor.dtype is torch.float32 and tensor.is_cpu else None


def _as_rows(images: Tensor) -> ndarray | None:
    """View images as (batch, 1, pixels)."""
    pixels = _as_floats(images)
    return None if pixels is None or pixels.ndim < 2 or not pixels.size else pixels.reshape(len(pixels), 1, -1)


def _as_classes(labels: Tensor, batch: int, n_classes: int) -> ndarray | None:
    if labels.dtype is not torch.int64 or not labels.is_cpu:
        return None
    classes = labels.contiguous().numpy()
    return classes if classes.shape == (batch,) and are_classes(classes, n_classes) else None


def _as_encoding(scale: Tensor, bias: Tensor, rows: ndarray, circuit: Circuit) -> tuple[ndarray, ndarray] | None:
    """View the parameters, unless features share wires: that is a matrix product, at which torch is quicker."""
    scales, biases, n_features = _as_floats(scale), _as_floats(bias), rows.shape[2]
    layers, n_qubits = circuit.n_uploads // circuit.n_qubits, circuit.n_qubits
    if scales is None or biases is None or n_features > n_qubits:
        return None
    return (scales, biases) if scales.shape == (layers, n_features) and biases.shape == (layers, n_qubits) else None
