"""Read a `TorchLayer` once: its gates, where their angles come from, and what it measures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile, groupby
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from aeshield.quantum.circuit import CHANNELS, UPLOADS, Gate, check_qubits
from aeshield.quantum.pennylane.converted import Recording, Setting
from aeshield.quantum.pennylane.decomposition import decompose, open_templates
from aeshield.quantum.pennylane.formula import Formula, Numbers
from aeshield.quantum.pennylane.tracing import Tracer
from aeshield.quantum.readout import bits_of

_TO_Z = {"X": ("RY", -torch.pi / 2), "Y": ("RX", torch.pi / 2)}  # the rotation that turns each Pauli into Z
_NORMS, _DIVISIONS = ("norm", "linalg_norm", "linalg_vector_norm"), ("div", "divide", "true_divide", "__truediv__")


@dataclass
class _Basis:
    """Measurements that one run can serve, since they agree on the Pauli of each wire."""

    paulis: dict[int, str] = field(default_factory=dict)
    words: list[tuple[int, list[int], float]] = field(default_factory=list)  # (column, wires, coefficient)
    marginals: list[tuple[int, list[int]]] = field(default_factory=list)  # (first column, wires)


def record(layer: Any, example: Tensor) -> Recording:
    """Trace the layer's QNode on one input, (features,) or (1, features)."""
    tracer = Tracer()
    arguments = {name: leaf.clone() for name, leaf in leaves_of(layer, example, layer.qnode_weights).items()}
    for name, tensor in arguments.items():
        tracer.watch(tensor, None if name == layer.input_arg else name)
    with tracer:
        tape, start, operations, parts = unroll(layer, arguments, tracer.is_traced)

    everything = list(layer.qnode.device.wires or _in_order(tape.wires))
    used = everything if any(not measurement.wires for measurement in tape.measurements) else _in_order(tape.wires)
    prepared = list(start.wires) if start else []  # as the lowest bits, they leave only trailing zeros to pad
    wires = {label: wire for wire, label in enumerate([label for label in used if label not in prepared] + prepared)}
    check_qubits(len(wires))

    def key_of(angle: Any) -> int:
        ids = tracer.numbers(angle).ids
        if ids.numel() != 1:
            raise ValueError(f"A gate has {ids.numel()} angles for one input. Index the features as inputs[..., i].")
        return int(ids)

    def step_of(operation: Any) -> tuple[Gate, int | None]:
        strength = float(operation.data[0]) if operation.name in CHANNELS else 0.0
        gate = Gate(operation.name, tuple(wires[label] for label in operation.wires), strength)
        return gate, key_of(operation.data[0]) if operation.name in UPLOADS else None

    def setting_of(basis: _Basis) -> Setting:
        turns = [(wire, *_TO_Z[pauli]) for wire, pauli in basis.paulis.items() if pauli in _TO_Z]
        return Setting(
            [(Gate(name, (wire,)), key_of(angle)) for wire, name, angle in turns], *_tables(basis, len(wires))
        )

    steps = [[step_of(operation) for operation in part] for part in parts]
    entangles = [len(operation.wires) > 1 for operation in operations]
    bases, n_outputs = _bases(tape.measurements, wires, everything, tracer)
    settings = [setting_of(basis) for basis in bases]
    state = tracer.numbers(start.data[0] if start else [1.0]).ids.flatten()
    keys = [key for part in (*steps, *(setting.turns for setting in settings)) for _, key in part if key is not None]
    formula = Formula(tracer.sources, tracer.calls, torch.cat([state, torch.tensor(keys, dtype=torch.long)]))
    options = start.hyperparameters if start else {"normalize": True}
    normalizes = options["normalize"] or options["pad_with"] is not None
    embeds = _embeds_input(state, tracer, normalizes=normalizes)
    runs = _layers(steps, entangles)
    return Recording(len(wires), example.shape[-1], n_outputs, formula, state, normalizes, embeds, runs, settings)


def leaves_of(layer: Any, example: Tensor, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the QNode's arguments. Templates leave out gates whose angles are 0, unless those are trainable."""
    return {
        name: each.detach().double().requires_grad_() for name, each in {layer.input_arg: example, **weights}.items()
    }


def unroll(
    layer: Any, arguments: Mapping[str, Tensor], is_variable: Callable[[Any], bool]
) -> tuple[Any, Any, list[Any], list[list[Any]]]:
    """Return the tape, its `StatePrep` if it opens with one, its other operations, and the gates of each of those."""
    tape = qml.workflow.construct_tape(layer.qnode, level="user")(**arguments)
    operations = list(tape.operations)
    start = operations.pop(0) if operations and isinstance(operations[0], qml.StatePrep) else None
    operations = [gate for operation in operations for gate in open_templates(operation, is_variable)]
    return tape, start, operations, [list(decompose(operation, is_variable)) for operation in operations]


def _embeds_input(state: Tensor, tracer: Tracer, *, normalizes: bool) -> bool:
    """Follow the first state back through padding with zeros and division by its own norm, and look for the input."""
    constants = [(each.numbers.ids, each.constant) for each in tracer.sources if each.constant is not None]
    zeros = {key for ids, values in constants for key in ids[values == 0].tolist()}
    makers = {tuple(call.outputs[0].ids.flatten().tolist()): call for call in tracer.calls}

    def ids_of(numbers: Numbers) -> tuple[int, ...]:
        return tuple(numbers.ids.flatten().tolist())

    def is_norm(scalar: Numbers, of: Numbers) -> bool:
        call = makers.get(ids_of(scalar))
        return bool(call and scalar.ids.numel() == 1 and call.name in _NORMS and ids_of(call.inputs[0]) == ids_of(of))

    ids = tuple(state.tolist())
    while True:
        ids = tuple(dropwhile(zeros.__contains__, ids[::-1]))[::-1]
        if (call := makers.get(ids)) is None:
            return normalizes and ids == ids_of(tracer.sources[0].numbers)
        if not (call.name == "normalize" or (call.name in _DIVISIONS and is_norm(call.inputs[-1], of=call.inputs[0]))):
            return False
        ids, normalizes = ids_of(call.inputs[0]), True


def _layers(steps: list[list[Any]], entangles: list[bool]) -> list[tuple[list[Any], bool]]:
    """Join the steps into runs, and say after which of them a layer ends."""
    runs = groupby(zip(entangles, steps, strict=True), lambda pair: pair[0])
    return [([step for _, part in run for step in part], ends or not any(entangles)) for ends, run in runs]


def _in_order(labels: Any) -> list[Any]:
    return sorted(labels) if set(labels) == set(range(len(labels))) else list(labels)


def _bases(
    measurements: list[Any], wires: dict[Any, int], everything: list[Any], tracer: Tracer
) -> tuple[list[_Basis], int]:
    """Share the measurements out among bases, and count the outputs."""
    bases, column = [_Basis()], 0

    def basis_for(paulis: dict[int, str]) -> _Basis:
        agree = (basis for basis in bases if all(basis.paulis.get(wire, p) == p for wire, p in paulis.items()))
        if (basis := next(agree, None)) is None:
            bases.append(basis := _Basis())
        basis.paulis.update(paulis)
        return basis

    for measurement in measurements:
        observable = measurement.obs
        if isinstance(measurement, qml.measurements.ProbabilityMP) and observable is None:
            read = [wires[label] for label in measurement.wires or everything]
            basis_for(dict.fromkeys(read, "Z")).marginals.append((column, read))
            column += 2 ** len(read)
        elif isinstance(measurement, qml.measurements.ExpectationMP) and getattr(observable, "pauli_rep", None):
            if tracer.is_traced(observable.data):
                raise ValueError(f"The simulator cannot measure {measurement}: its coefficients are no constants.")
            for word, coefficient in observable.pauli_rep.items():
                paulis = {wires[label]: pauli for label, pauli in word.items()}
                basis_for(paulis).words.append((column, list(paulis), complex(coefficient).real))
            column += 1
        else:
            raise ValueError(f"The simulator cannot measure {measurement}, only probabilities and sums of Pauli words.")
    return bases, column


def _tables(basis: _Basis, n_qubits: int) -> tuple[Tensor, Tensor, list[Tensor]]:
    bits = bits_of(n_qubits)
    columns = sorted({column for column, _, _ in basis.words})
    observables = torch.zeros(2**n_qubits, len(columns), dtype=torch.float64)
    for column, wires, coefficient in basis.words:
        observables[:, columns.index(column)] += coefficient * (1 - 2 * bits[:, wires]).prod(1).double()
    marginals = [
        first + (bits[:, wires] << torch.arange(len(wires)).flip(0)).sum(1) for first, wires in basis.marginals
    ]
    return observables, torch.tensor(columns, dtype=torch.long), marginals
