"""`from_pennylane`: a user's `TorchLayer` on our simulator."""

from collections.abc import Mapping
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from aeshield.core.seeds import seeded
from aeshield.quantum.circuit import UPLOADS
from aeshield.quantum.pennylane.converted import Converted, Recording
from aeshield.quantum.pennylane.recording import leaves_of, record, unroll

_TOLERANCE = 1e-4
_NUDGED_ROWS = 4
_STRETCHES = (-5, 5)


def from_pennylane(layer: Any, example_inputs: Tensor) -> Converted:
    """Return a module that computes what a `qml.qnn.TorchLayer` does, from a copy of its present weights.

    The layer's function is traced once, on the first of `example_inputs` (..., features). The result's shapes, values
    and gradients are compared with the layer's, there and at other weights and inputs. It takes the QNode's shots.
    """
    if not isinstance(layer, qml.qnn.TorchLayer):
        raise TypeError(f"from_pennylane takes a qml.qnn.TorchLayer, got {type(layer).__name__}. Convert that part.")
    if layer.qnode.shots.has_partitioned_shots:
        raise ValueError(
            "The QNode has a shot vector, and so several answers for each input. Give it one number of shots."
        )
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
    with torch.inference_mode(False), torch.no_grad(), seeded("conversion"):
        shape = _exact(layer, layer.qnode_weights)(first).shape
        stacked = len(shape) > first.ndim  # a layer that returns a tuple puts its members ahead of the batch
        output_shape = (shape[0], shape[-1]) if stacked else shape[first.ndim - 1 :]
        converted = Converted(recording, layer.qnode_weights, output_shape, stacked=stacked)
        _check(converted, recording, layer, example)
    converted.set_noise(shots=layer.qnode.shots.total_shots)
    return converted.train(layer.training)


def _check(converted: Converted, recording: Recording, layer: Any, example: Tensor) -> None:
    original = _exact(layer, layer.qnode_weights) if layer.qnode.shots else layer
    _compare(converted(example), original(example), "the example")
    weights = {name: weight + 0.3 + torch.rand_like(weight) for name, weight in layer.qnode_weights.items()}
    rows = example if example.ndim == 1 else example[:_NUDGED_ROWS]
    # Shuffled features are as valid as the example's: they keep their range and their norm.
    rows = rows[..., torch.arange(rows.shape[-1]).roll(1)]
    expected = _exact(layer, weights)(rows)
    _compare(torch.func.functional_call(converted, weights, rows), expected, "other weights and inputs")
    stretches = _STRETCHES if recording.normalizes or len(recording.state) == 1 else ()  # a state must keep its norm
    # A function that only shapes the gradient, such as a clip, often does so far from the example.
    for inputs, values in (
        (example, layer.qnode_weights),
        (rows, weights),
        (rows, {n: -3 * w for n, w in weights.items()}),
        *((stretch * rows, weights) for stretch in stretches),
    ):
        _compare_gradients(recording, layer, leaves_of(layer, inputs if inputs.ndim == 1 else inputs[:1], values))


@torch.enable_grad()
def _compare_gradients(recording: Recording, layer: Any, leaves: dict[str, Tensor]) -> None:
    """Compare the gradients of a random sum of the angles and the first state, which is all that a conversion computes.

    PennyLane's way through the circuit itself would take a state for each gate, or two runs for each weight.
    """
    _, start, _, parts = unroll(layer, {name: leaf.clone() for name, leaf in leaves.items()}, lambda _: False)
    angles = [gate.data[0] for part in parts for gate in part if gate.name in UPLOADS]
    theirs = [start.data[0] if start else [1.0], *angles]
    formula = recording.formula
    values = formula(leaves[layer.input_arg].reshape(1, -1), leaves)
    ours = [formula.gather(ids)(values) for ids in (recording.state, recording.angles)]

    def gradients(state: Any, *angles: Any) -> Tensor:
        state = torch.as_tensor(state).flatten().to(torch.complex128)
        state = state / torch.linalg.vector_norm(state) if recording.normalizes else state
        numbers = torch.cat([state.real, state.imag, *(torch.as_tensor(each).double().flatten() for each in angles)])
        with seeded("weights of the sum"):
            total = numbers @ torch.randn_like(numbers) + sum(0 * leaf.sum() for leaf in leaves.values())
        return torch.cat([_gradient(total, leaf).flatten() for leaf in leaves.values()])

    if not torch.allclose(gradients(*ours), gradients(*theirs), rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True):
        raise ValueError(
            "The converted circuit has the layer's values, but other gradients. The layer computes an angle or its "
            "first state under no_grad, with a custom autograd.Function or with a hook, which cannot be recorded. Use "
            "torch's own functions and .detach() there, or move that step before the layer."
        )


def _gradient(total: Tensor, leaf: Tensor) -> Tensor:
    try:
        return torch.autograd.grad(total, leaf, retain_graph=True)[0]
    except RuntimeError:  # torch has no derivative of `//`, and yet the other leaves may train
        return torch.full_like(leaf, torch.nan)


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
