"""Break PennyLane's operations down into the gates that a circuit is made of."""

from collections.abc import Callable, Iterator
from typing import Any

import pennylane as qml

from aeshield.quantum.circuit import CHANNELS, ENTANGLERS, UPLOADS

_UNSEEN = ("Identity", "GlobalPhase", "Barrier", "Snapshot", "WireCut")
# These choose their gates by looking at their parameters.
_BY_VALUE = ("BasisState", "BasisEmbedding", "QubitUnitary", "ControlledQubitUnitary", "MottonenStatePreparation")

_Test = Callable[[Any], bool]


def open_templates(operation: Any, is_variable: _Test) -> Iterator[Any]:
    """Yield the gates that a template stands for, or a gate itself. `is_variable` tells parameters from constants."""
    if type(operation).__module__.startswith("pennylane.templates"):
        for part in _parts(operation, is_variable, operation.name):
            yield from open_templates(part, is_variable)
    elif operation.name not in _UNSEEN:
        yield _unbatched(operation)


def decompose(operation: Any, is_variable: _Test = lambda _: False, within: str = "") -> Iterator[Any]:
    """Yield the RXs, RYs, RZs, CNOTs, CZs and channels that equal an operation, up to a global phase."""
    if operation.name in (*UPLOADS, *ENTANGLERS, *CHANNELS):
        if operation.name in CHANNELS and is_variable(operation.data):
            raise ValueError(f"The simulator cannot run {operation.name} with a strength that is no constant.")
        yield operation
    elif operation.name not in _UNSEEN:
        for part in _parts(operation, is_variable, operation.name + within):
            yield from decompose(part, is_variable, within or f" (in {operation.name})")


def _unbatched(operation: Any) -> Any:
    """Drop a batch of one, which not every decomposition takes."""
    if getattr(operation, "batch_size", None) != 1:
        return operation
    pairs = zip(operation.data, operation.ndim_params, strict=True)
    return qml.ops.functions.bind_new_parameters(operation, [p[0] if qml.math.ndim(p) > n else p for p, n in pairs])


def _parts(operation: Any, is_variable: _Test, name: str) -> list[Any]:
    if isinstance(operation, qml.ops.Controlled) and operation.base.name in UPLOADS:
        # With several controls PennyLane would work the angles out of a matrix, with poles in their gradients.
        base = operation.base
        flip = (qml.Z if base.name == "RX" else qml.X)(base.wires)
        flip = qml.ctrl(flip, operation.control_wires, operation.control_values)
        return [type(base)(base.data[0] / 2, base.wires), flip, type(base)(base.data[0] / -2, base.wires), flip]
    if not getattr(operation, "has_decomposition", False):
        raise ValueError(f"The simulator cannot run {name}: it does not decompose into rotations, CNOTs and CZs.")
    if is_variable(operation.data) and operation.name in _BY_VALUE:
        raise ValueError(f"The simulator cannot run {name} on inputs or weights: they would decide its gates.")
    return operation.decomposition()
