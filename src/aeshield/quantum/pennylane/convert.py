"""`from_pennylane`: a user's `TorchLayer` on our simulator."""

from collections.abc import Iterator, Mapping
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from aeshield.core.model import Shape
from aeshield.core.seeds import seeded
from aeshield.quantum.imported.model import Imported
from aeshield.quantum.imported.program import PHASE, PROJECTOR, Program
from aeshield.quantum.pennylane.compiler import compile_tape, in_order, numbers_of
from aeshield.quantum.pennylane.decomposition import IsVariable, Unrolled, unroll
from aeshield.quantum.pennylane.observables import is_readable
from aeshield.quantum.pennylane.tracing import Tracer

_TOLERANCE = 1e-4
_NUDGED_ROWS = 4
_STRETCHES = (-5, 5)


def from_pennylane(layer: Any, example_inputs: Tensor, *, image_shape: Shape | None = None) -> Imported:
    """Return a module that computes what a `qml.qnn.TorchLayer` does, from a copy of its present weights.

    The layer's function is traced once, on the first of `example_inputs` (..., features). The result's shapes, values
    and gradients are compared with the layer's, there and at other weights and inputs. It takes the QNode's shots.
    With an `image_shape` it takes images, and flattens them.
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
            program, variables = _trace(layer, first)
        except IndexError as error:
            raise ValueError(
                f"The circuit fails on inputs of shape {tuple(first.shape)}: {error}. Index the features as "
                "inputs[..., i], or give one input (features,) as the example."
            ) from error
    with torch.inference_mode(False), torch.no_grad(), seeded("conversion"):
        shape = _exact(layer, layer.qnode_weights)(first).shape
        stacked = len(shape) > first.ndim  # a layer that returns a tuple puts its members ahead of the batch
        output_shape = (shape[0], shape[-1]) if stacked else shape[first.ndim - 1 :]
        weights = layer.qnode_weights
        options: dict[str, Any] = dict(
            program=program,
            weight_shapes=[(name, list(weight.shape)) for name, weight in weights.items()],
            output_shape=list(output_shape),
            stacked=stacked,
            is_double=next(iter(weights.values()), torch.empty(0)).dtype == torch.float64,
        )
        (converted := Imported(**options)).load_state_dict(weights)
        _check(converted, variables, layer, example)
        converted = Imported(**options, image_shape=image_shape, shots=layer.qnode.shots.total_shots)
        for name, weight in converted.named_weights().items():
            weight.copy_(weights[name]).requires_grad_(weights[name].requires_grad)
    return converted.train(layer.training)


def _trace(layer: Any, example: Tensor) -> tuple[Program, list[bool]]:
    """Compile the QNode for one input. Also return, in order, whether each operation that was asked about varies."""
    tracer, variables = Tracer(), list[bool]()

    def is_variable(parameters: Any) -> bool:
        variables.append(tracer.is_traced(parameters))
        return variables[-1]

    arguments = {name: leaf.clone() for name, leaf in _leaves(layer, example, layer.qnode_weights).items()}
    for name, tensor in arguments.items():
        tracer.watch(tensor, None if name == layer.input_arg else name)
    with tracer:
        tape, unrolled = _unrolled(layer, arguments, is_variable)
    for measurement in tape.measurements:
        if not is_readable(measurement):
            raise ValueError(f"An imported circuit cannot measure {measurement}, only expval, var and probs of wires.")
        if tracer.is_traced(getattr(measurement.obs, "data", ())):
            raise ValueError(f"An imported circuit cannot measure {measurement}: its coefficients are no constants.")
    known = list(layer.qnode.device.wires or ())
    labels = [label for label in known if label in tape.wires] + [w for w in in_order(tape.wires) if w not in known]
    return compile_tape(unrolled, tape.measurements, labels, tracer), variables


def _unrolled(layer: Any, arguments: Mapping[str, Tensor], is_variable: IsVariable) -> tuple[Any, Unrolled]:
    tape = qml.workflow.construct_tape(layer.qnode, level="user")(**arguments)
    (tape,), _ = qml.devices.preprocess.validate_device_wires(tape, layer.qnode.device.wires or in_order(tape.wires))
    (tape,), _ = qml.defer_measurements(tape)
    return tape, unroll(tape.operations, is_variable)


def _leaves(layer: Any, example: Tensor, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the QNode's arguments. Templates leave out gates whose angles are 0, unless those are trainable."""
    return {
        name: each.detach().double().requires_grad_() for name, each in {layer.input_arg: example, **weights}.items()
    }


def _check(converted: Imported, variables: list[bool], layer: Any, example: Tensor) -> None:
    original = _exact(layer, layer.qnode_weights) if layer.qnode.shots else layer
    try:
        ours = converted(example)
    except RuntimeError as error:  # from `vmap`
        raise ValueError(
            f"The circuit computes an angle in a way that cannot be repeated on a batch: {error}"
        ) from error
    _compare(ours, original(example), "the example")
    weights = {name: weight + 0.3 + torch.rand_like(weight) for name, weight in layer.qnode_weights.items()}
    rows = example if example.ndim == 1 else example[:_NUDGED_ROWS]
    # Shuffled features are as valid as the example's: they keep their range and their norm.
    rows = rows[..., torch.arange(rows.shape[-1]).roll(1)]
    expected = _exact(layer, weights)(rows)
    _compare(torch.func.functional_call(converted, weights, rows), expected, "other weights and inputs")
    # A function that only shapes the gradient, such as a clip, often does so far from the example.
    for inputs, values in (
        (example, layer.qnode_weights),
        (rows, weights),
        (rows, {n: -3 * w for n, w in weights.items()}),
        *((stretch * rows, weights) for stretch in _STRETCHES),
    ):
        leaves = _leaves(layer, inputs if inputs.ndim == 1 else inputs[:1], values)
        _compare_gradients(converted.program, iter(variables), layer, leaves)


@torch.enable_grad()
def _compare_gradients(program: Program, variables: Iterator[bool], layer: Any, leaves: dict[str, Tensor]) -> None:
    """Compare the gradients of a random sum of the gates' numbers and the first state, which is all that is computed.

    PennyLane's way through the circuit itself would take a state for each gate, or two runs for each weight.
    """
    try:
        _, unrolled = _unrolled(layer, {name: leaf.clone() for name, leaf in leaves.items()}, lambda _: next(variables))
    except ValueError:  # stretched, an input may no longer be a state, or bits
        return
    gates = [gate for _, part in unrolled.parts for gate in part if gate.name not in (PHASE, PROJECTOR)]
    theirs = [unrolled.state, *(numbers for gate in gates for numbers in numbers_of(gate))]
    values = program.formula(leaves[layer.input_arg].reshape(1, -1), leaves)
    ids = [key for step in program.steps if step.name != PROJECTOR for key in step.ids]
    ours = [program.formula.gather(each)(values) for each in (program.state, ids)]

    def gradients(*parts: Any) -> Tensor:
        state, *others = (torch.as_tensor(part).flatten().to(torch.complex128) for part in parts)
        state = state / torch.linalg.vector_norm(state) if program.normalizes else state
        numbers = torch.view_as_real(torch.cat([state, *others])).flatten()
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
