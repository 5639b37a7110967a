"""`from_pennylane`: a user's `TorchLayer` on our simulator."""

from collections.abc import Mapping
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from aeshield.quantum.converted import Converted
from aeshield.quantum.recording import record

_TOLERANCE = 1e-4
_NUDGED_ROWS = 4


def from_pennylane(layer: Any, example_inputs: Tensor) -> Converted:
    """Return a module that computes what a `qml.qnn.TorchLayer` does, from a copy of its present weights.

    The layer's function is traced once, on the first of `example_inputs` (..., features). The result is checked against
    the layer on all of them, and at other weights and inputs. It takes as many shots as the layer's QNode.
    """
    if not isinstance(layer, qml.qnn.TorchLayer):
        raise TypeError(f"from_pennylane takes a qml.qnn.TorchLayer, got {type(layer).__name__}. Convert that part.")
    example = torch.as_tensor(example_inputs).detach()
    if not (example.ndim and example.numel() and example.is_floating_point() and example.isfinite().all()):
        raise ValueError(
            f"example_inputs must be finite floats (..., features), got {example.dtype} {tuple(example.shape)}."
        )
    example = example if example.ndim == 1 else example.flatten(0, -2)
    first = example if example.ndim == 1 else example[:1]
    with torch.inference_mode(False), torch.enable_grad():
        try:
            recording = record(layer, first)
        except IndexError as error:
            raise ValueError(
                f"The circuit fails on inputs of shape {tuple(first.shape)}: {error}. Index the features as "
                "inputs[..., i], or give one input (features,) as the example."
            ) from error
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        shape = _exact(layer, layer.qnode_weights)(first).shape
        stacked = len(shape) > first.ndim  # a layer that returns a tuple puts its members ahead of the batch
        output_shape = (shape[0], shape[-1]) if stacked else shape[first.ndim - 1 :]
        converted = Converted(recording, layer.qnode_weights, output_shape, stacked=stacked)
        _check(converted, layer, example)
    converted.set_noise(shots=layer.qnode.shots.total_shots)
    return converted.train(layer.training)


def _check(converted: Converted, layer: Any, example: Tensor) -> None:
    original = _exact(layer, layer.qnode_weights) if layer.qnode.shots else layer
    _compare(converted(example), original(example), "the example")
    weights = {name: weight + torch.rand_like(weight) for name, weight in layer.qnode_weights.items()}
    rows = example if example.ndim == 1 else example[:_NUDGED_ROWS]
    # Shuffled features are as valid as the example's: they keep their range and their norm.
    rows = rows[..., torch.arange(rows.shape[-1]).roll(1)]
    expected = _exact(layer, weights)(rows)
    _compare(torch.func.functional_call(converted, weights, rows), expected, "other weights and inputs")


def _exact(layer: Any, weights: Mapping[str, Tensor]) -> Any:
    """Return the layer without shots, and with these weights."""
    shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
    return qml.qnn.TorchLayer(qml.set_shots(layer.qnode, None), shapes, dict(weights))


def _compare(ours: Tensor, theirs: Tensor, where: str) -> None:
    if ours.shape != theirs.shape:
        fault = f"has the shape {tuple(ours.shape)}, not {tuple(theirs.shape)}"
    elif not torch.allclose(ours, theirs, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True):
        fault = f"is off by {(ours - theirs).abs().max():.3g}"
    else:
        return
    raise ValueError(
        f"On {where}, the converted circuit {fault}. The layer must apply the same gates to every input, with angles "
        "that torch computes from that input alone and the weights, on a device that adds nothing of its own."
    )
