"""Break a tape down into a first state and the gates that a program is made of. Our rules look at no variable."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch

from aeshield.quantum.circuit import CHANNELS, ENTANGLERS, UPLOADS
from aeshield.quantum.imported.program import PHASE, PROJECTOR, UNITARY

_UNSEEN = ("Identity", "Barrier", "Snapshot", "WireCut")
# PennyLane would choose the gates of these by looking at their parameters.
_BY_MATRIX = (UNITARY, "ControlledQubitUnitary", "DiagonalQubitUnitary", "SpecialUnitary", "BlockEncode")
_MOST_BROKEN_WIRES = 4  # a constant matrix on more would be thousands of gates
_PREPARATIONS = (qml.StatePrep, qml.MottonenStatePreparation)

IsVariable = Callable[[Any], bool]  # tells an operation's parameters from constants


class Unrolled(NamedTuple):
    state: Any  # the amplitudes on the `prepared` wires
    prepared: list[Any]
    normalizes: bool  # whether they are yet to be scaled to unit norm
    parts: list[tuple[bool, list[Any]]]  # for each operation, whether it has several wires, and its gates


def unroll(operations: Sequence[Any], is_variable: IsVariable) -> Unrolled:
    starts = preparations(operations)
    opened = [part for each in operations if id(each) not in starts for part in _opened(each, is_variable)]
    parts = [(len(part.wires) > 1, list(decompose(part, is_variable))) for part in opened]
    prepared = [wire for start in starts.values() for wire in start.wires]
    states = [(start.data[0], _normalizes(start)) for start in starts.values()] or [([1.0], True)]
    if len(states) == 1:
        return Unrolled(states[0][0], prepared, states[0][1], parts)
    factors = [(torch.as_tensor(state).flatten(), normalizes) for state, normalizes in states]
    scaled = [state / torch.linalg.vector_norm(state + 0.0) if normalizes else state for state, normalizes in factors]
    return Unrolled(reduce(lambda left, right: (left[:, None] * right).flatten(), scaled), prepared, False, parts)


def preparations(operations: Sequence[Any]) -> dict[int, Any]:
    """Find, by their ids, the operations that give a state to wires which nothing has touched yet."""
    found: dict[int, Any] = {}
    touched: set[Any] = set()
    last = max((place for place, each in enumerate(operations, 1) if isinstance(each, _PREPARATIONS)), default=0)
    for operation in operations[:last]:
        is_fresh = isinstance(operation, _PREPARATIONS) and touched.isdisjoint(operation.wires)
        if is_fresh and sum(each is operation for each in operations) == 1:
            found[id(operation)] = operation
        touched.update(() if operation.name in _UNSEEN else operation.wires)
    return found


def decompose(operation: Any, is_variable: IsVariable = lambda _: False, within: str = "") -> Iterator[Any]:
    """Yield the rotations, entanglers, global phases, channels and matrices that equal an operation."""
    if operation.name in (*UPLOADS, *ENTANGLERS, *CHANNELS, PHASE, PROJECTOR):
        if operation.name in CHANNELS and is_variable(operation.data):
            raise ValueError(f"The simulator cannot run {operation.name} with a strength that is no constant.")
        yield operation
    elif operation.name in _UNSEEN:
        return
    elif _is_matrix(operation, is_variable):
        yield qml.QubitUnitary(operation.matrix(), operation.wires)
    else:
        for part in _parts(operation, is_variable, operation.name + within):
            yield from decompose(part, is_variable, within or f" (in {operation.name})")


def with_parameters(operation: Any, parameters: Sequence[Any]) -> Any:
    """Build an operation anew, in whichever of PennyLane's two ways is right for it."""
    if is_template(innermost(operation)):  # a pytree of layers on one wire cannot be put together again
        return qml.ops.functions.bind_new_parameters(operation, parameters)
    return qml.pytrees.unflatten(parameters, qml.pytrees.flatten(operation)[1])  # which keeps a matrix's control values


def is_template(operation: Any) -> bool:
    return type(operation).__module__.startswith("pennylane.templates")


def innermost(operation: Any) -> Any:
    """Return what is controlled or inverted."""
    return innermost(operation.base) if isinstance(operation, qml.ops.Controlled | qml.ops.Adjoint) else operation


def exponential_parts(operation: Any) -> list[Any]:
    """PennyLane's own decomposition of an `Exp` reads its coefficient, and takes neither torch nor a batch."""
    words = operation.base.pauli_rep or {}
    if isinstance(operation, qml.ops.Evolution) and len(words) == 1 and (word := next(iter(words))):
        return [qml.PauliRot(2 * operation.param * qml.math.real(words[word]), "".join(word.values()), list(word))]
    return [qml.QubitUnitary(operation.matrix(), operation.wires)]


def _normalizes(start: Any) -> bool:
    options = start.hyperparameters  # Möttönen's angles depend on the direction alone
    return options.get("normalize", True) or options["pad_with"] is not None


def _is_matrix(operation: Any, is_variable: IsVariable) -> bool:
    if operation.name in _BY_MATRIX:
        is_large = len(operation.wires) > _MOST_BROKEN_WIRES
        return is_variable(operation.data) or is_large or not (operation.has_decomposition and _is_unitary(operation))
    return operation.has_matrix and not (isinstance(operation, qml.ops.Exp) or operation.has_decomposition)


def _is_unitary(operation: Any) -> bool:
    matrix = qml.math.toarray(operation.matrix())
    return np.allclose(matrix @ matrix.conj().swapaxes(-1, -2), np.eye(matrix.shape[-1]), atol=1e-6)


def _opened(operation: Any, is_variable: IsVariable) -> Iterator[Any]:
    """Yield the gates that a template stands for, or a gate itself."""
    if is_template(operation) and not _is_matrix(operation, is_variable):
        for part in _parts(_unbatched(operation), is_variable, operation.name):
            yield from _opened(part, is_variable)
    elif operation.name not in _UNSEEN:
        yield _unbatched(operation)


def _unbatched(operation: Any) -> Any:
    """Drop a batch of one, which not every decomposition takes."""
    if isinstance(innermost(operation), qml.ops.Exp) or getattr(operation, "batch_size", None) != 1:
        return operation
    pairs = zip(operation.data, operation.ndim_params, strict=True)
    return with_parameters(operation, [p[0] if qml.math.ndim(p) > n else p for p, n in pairs])


def _parts(operation: Any, is_variable: IsVariable, name: str) -> list[Any]:
    if isinstance(operation, qml.BasisState) and is_variable(operation.data):
        angles = math.pi * operation.data[0]
        return [*map(qml.RX, angles, operation.wires), qml.GlobalPhase(angles.sum() / -2)]
    if isinstance(operation, qml.ops.Exp) and (is_variable(operation.data) or not operation.has_decomposition):
        return exponential_parts(operation)
    if isinstance(operation, qml.ops.Controlled) and operation.work_wires:  # which may be none of the circuit's
        return [qml.ctrl(operation.base, operation.control_wires, operation.control_values)]
    if isinstance(operation, qml.ops.Controlled) and operation.data and operation.name not in (*_BY_MATRIX, "CRot"):
        return _controlled(operation, is_variable)
    if isinstance(operation, qml.ops.Adjoint) and operation.data:
        return [qml.adjoint(gate, lazy=False) for gate in decompose(operation.base, is_variable)][::-1]
    if not operation.has_decomposition:
        raise ValueError(f"The simulator cannot run {name}: it has no matrix, and no decomposition into gates.")
    return operation.decomposition()


def _controlled(operation: Any, is_variable: IsVariable) -> list[Any]:
    """PennyLane would work the angles out of the matrix, with poles in their gradients."""
    base, wires, values = operation.base, operation.control_wires, operation.control_values
    if base.name in UPLOADS:
        flip = qml.ctrl((qml.Z if base.name == "RX" else qml.X)(base.wires), wires, values)
        return [type(base)(base.data[0] / 2, base.wires), flip, type(base)(base.data[0] / -2, base.wires), flip]
    if base.name != PHASE:
        return [qml.ctrl(gate, wires, values) for gate in decompose(base, is_variable)]
    half = base.data[0] / 2  # the phase is half of it everywhere, and a turn of the last control
    parts = [qml.GlobalPhase(half), qml.RZ(-2 * half if values[-1] else 2 * half, wires[-1])]
    return [qml.ctrl(part, wires[:-1], values[:-1]) for part in parts] if len(wires) > 1 else parts
