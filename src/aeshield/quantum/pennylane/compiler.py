"""Turn a PennyLane tape into a `Program`. `from_pennylane` and the device differ only in what they trace."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile, groupby
from typing import Any

import pennylane as qml

from aeshield.quantum.circuit import CHANNELS, ENTANGLERS, check_qubits
from aeshield.quantum.imported.formula import Formula
from aeshield.quantum.imported.operations import Numbers
from aeshield.quantum.imported.program import LAYER_END, MATRICES, PHASE, PROJECTOR, Program, Setting, Step
from aeshield.quantum.pennylane.decomposition import Unrolled, decompose
from aeshield.quantum.pennylane.observables import bases_of, width_of
from aeshield.quantum.pennylane.tracing import Tracer

_NORMS, _DIVISIONS = ("norm", "linalg_norm", "linalg_vector_norm"), ("div", "divide", "true_divide", "__truediv__")


def compile_tape(unrolled: Unrolled, measurements: Sequence[Any], labels: Sequence[Any], tracer: Tracer) -> Program:
    """Compile what was unrolled under `tracer`, on wires with these labels. With no measurements it gives states."""
    # As the lowest bits, the prepared wires leave only trailing zeros to pad.
    ours = [label for label in labels if label not in unrolled.prepared] + unrolled.prepared
    wires = {label: wire for wire, label in enumerate(ours)}
    check_qubits(len(wires))

    def steps_of(gates: Sequence[Any], *, with_phases: bool = False) -> list[Step]:
        return [_step(gate, wires, tracer) for gate in gates if with_phases or gate.name != PHASE]

    steps, has_layers = [], any(entangles for entangles, _ in unrolled.parts)
    for entangles, run in groupby(unrolled.parts, lambda part: part[0]):
        steps += steps_of([gate for _, gates in run for gate in gates], with_phases=not measurements)
        steps += [Step(LAYER_END)] if entangles or not has_layers else []
    bases, variances = bases_of(measurements, wires) if measurements else ([], ())
    settings = [
        Setting(steps_of([part for gate in basis.gates for part in decompose(gate)]), basis.terms, basis.marginals)
        for basis in bases
    ]
    state = _ids(unrolled.state, tracer)
    wanted = [key for step in (*steps, *(turn for each in settings for turn in each.turns)) for key in step.ids]
    return Program(
        formula=Formula(tracer.sources, tracer.calls, [*state, *wanted]),
        places=tuple(map(list(labels).index, ours)),
        state=state,
        normalizes=unrolled.normalizes,
        embeds_input=_embeds_input(state, tracer, normalizes=unrolled.normalizes),
        steps=steps,
        settings=settings,
        n_outputs=sum(map(width_of, measurements)),
        variances=variances,
    )


def in_order(labels: Sequence[Any]) -> list[Any]:
    """Order a tape's wires as PennyLane does on a device that names none."""
    return sorted(labels) if set(labels) == set(range(len(labels))) else list(labels)


def numbers_of(gate: Any) -> Iterator[Any]:
    """Yield a gate's angle or matrix, if it has one."""
    if gate.name not in (*ENTANGLERS, *CHANNELS):
        yield qml.matrix(gate) if gate.name == PROJECTOR else gate.data[0]


def _step(gate: Any, wires: dict[Any, int], tracer: Tracer) -> Step:
    ids = tuple(key for numbers in numbers_of(gate) for key in _ids(numbers, tracer))
    if len(ids) > (4 ** len(gate.wires) if gate.name in MATRICES else 1):
        raise ValueError(f"{gate.name} has {len(ids)} numbers for one input. Index the features as inputs[..., i].")
    on = () if gate.name == PHASE else tuple(wires[label] for label in gate.wires)
    return Step(gate.name, on, ids, float(gate.data[0]) if gate.name in CHANNELS else 0.0)


def _ids(value: Any, tracer: Tracer) -> tuple[int, ...]:
    return tuple(tracer.numbers(value).ids.flatten().tolist())


def _embeds_input(state: tuple[int, ...], tracer: Tracer, *, normalizes: bool) -> bool:
    """Follow the first state back through padding with zeros and division by its own norm, and look for the input."""
    constants = [(each.numbers.ids, each.constant) for each in tracer.sources if each.constant is not None]
    zeros = {key for ids, values in constants for key in ids[values == 0].tolist()}
    makers = {tuple(call.outputs[0].ids.flatten().tolist()): call for call in tracer.calls}

    def ids_of(numbers: Numbers) -> tuple[int, ...]:
        return tuple(numbers.ids.flatten().tolist())

    def is_norm(scalar: Numbers, of: Numbers) -> bool:
        call = makers.get(ids_of(scalar))
        return bool(call and scalar.ids.numel() == 1 and call.name in _NORMS and ids_of(call.inputs[0]) == ids_of(of))

    ids = state
    while True:
        ids = tuple(dropwhile(zeros.__contains__, ids[::-1]))[::-1]
        if (call := makers.get(ids)) is None:
            return normalizes and ids == ids_of(tracer.sources[0].numbers)
        if not (call.name == "normalize" or (call.name in _DIVISIONS and is_norm(call.inputs[-1], of=call.inputs[0]))):
            return False
        ids, normalizes = ids_of(call.inputs[0]), True
