"""Queue an imported circuit in a QNode again, from its program alone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from aeshield.quantum.circuit import CHANNELS
from aeshield.quantum.imported.model import Imported
from aeshield.quantum.imported.program import PROJECTOR, UNITARY, Setting, Step, Term


def replay(model: Imported, rows: Tensor, which: Any) -> list[Any]:
    """Queue the circuit for the rows `which` of inputs (batch, features), and return its measurements."""
    program = model.program
    values = program.formula(rows.double(), model.named_weights())

    def numbers(ids: Sequence[int]) -> Tensor:
        found = (gather := program.formula.gather(ids))(values)
        return found.T[which] if gather.per_input else found

    def gate_of(step: Step) -> Any:
        wires, size = [program.places[wire] for wire in step.wires], 2 ** len(step.wires)
        if step.name == UNITARY:
            return qml.QubitUnitary(numbers(step.ids).unflatten(-1, (size, size)), wires)
        if step.name == PROJECTOR:
            return qml.Projector([int(numbers(step.ids)[-1].real)], wires)
        parameters = [numbers(step.ids)[..., 0]] if step.ids else [step.strength] if step.name in CHANNELS else []
        return getattr(qml, step.name)(*parameters, wires=wires)

    if n_prepared := (len(program.state) - 1).bit_length():
        qml.StatePrep(numbers(program.state), program.places[-n_prepared:], normalize=program.normalizes)
    for step in program.steps_under(model.noise):
        gate_of(step)
    if readout := model.noise.readout:
        if len(program.settings) > 1:
            raise ValueError("A QNode can have readout error in one basis only, and this circuit is read in several.")
        for step in program.settings[0].turns:
            gate_of(step)
        for wire in program.places:
            qml.BitFlip(readout, wire)

    def observable_of(term: Term, setting: Setting) -> Any:
        wires = [program.places[wire] for wire in term.wires]
        if not term.eigenvalues:
            word = qml.pauli.PauliWord(dict(zip(wires, "Z" * len(wires) if readout else term.word, strict=True)))
            return term.coefficient * word.operation(wire_order=[0])
        turns = [gate_of(step) for step in setting.turns if not readout and {*step.wires} <= {*term.wires}]
        turn = qml.math.toarray(qml.matrix(qml.tape.QuantumScript([qml.I(wires), *turns]), wire_order=wires))
        return qml.Hermitian(turn.conj().T @ np.diag(term.coefficient * np.array(term.eigenvalues)) @ turn, wires)

    sums, marginals = defaultdict(list), dict[int, list[int]]()
    with qml.QueuingManager.stop_recording(), torch.no_grad():
        for setting in program.settings:
            marginals |= {first: [program.places[wire] for wire in wires] for first, wires in setting.marginals}
            for term in setting.terms:
                sums[term.column].append(observable_of(term, setting))
        totals = {column: qml.sum(*parts) if len(parts) > 1 else parts[0] for column, parts in sums.items()}
    measurements, column = [], 0
    while column < program.n_outputs:
        if column in marginals:
            measurements.append(qml.probs(marginals[column]))
        elif column in program.variances:
            measurements.append(qml.var(totals[program.n_outputs + program.variances.index(column)]))
        else:
            measurements.append(qml.expval(totals.get(column) or 0 * qml.I(0)))
        column += 2 ** len(marginals.get(column, ()))
    return measurements
