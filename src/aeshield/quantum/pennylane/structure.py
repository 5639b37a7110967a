"""Part a tape into its structure, which is compiled once, and its parameters, which change from call to call."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch
from cachetools import LRUCache, cached
from pennylane.measurements import ProbabilityMP
from pennylane.operation import Operator
from scipy.sparse import issparse
from torch import Tensor

from aeshield.quantum.imported.runner import Runner
from aeshield.quantum.pennylane.compiler import compile_tape
from aeshield.quantum.pennylane.decomposition import innermost, unroll, with_parameters
from aeshield.quantum.pennylane.tracing import Tracer

# These break down into the same gates whatever their parameters are, so one compilation serves every call.
# PennyLane's preprocessing reduces all other operations to them, anew on each call.
KEPT_WHOLE = frozenset(
    getattr(qml, name)
    for name in """
        Identity GlobalPhase PauliX PauliY PauliZ Hadamard S T SX CNOT CY CZ CH SWAP ISWAP SISWAP ECR
        CSWAP CCZ Toffoli MultiControlledX RX RY RZ Rot PhaseShift U1 U2 U3 CRX CRY CRZ CRot ControlledPhaseShift
        IsingXX IsingYY IsingZZ IsingXY MultiRZ PauliRot SingleExcitation DoubleExcitation
        QubitUnitary ControlledQubitUnitary DiagonalQubitUnitary SpecialUnitary BasisState BasisEmbedding
        AngleEmbedding IQPEmbedding QAOAEmbedding BasicEntanglerLayers StronglyEntanglingLayers SimplifiedTwoDesign
        ArbitraryUnitary
    """.split()  # noqa: SIM905
)
_TEMPLATES = frozenset(kind for kind in KEPT_WHOLE if kind.__module__.startswith("pennylane.templates"))
# These take a batch of weights, but do not say so.
_LAYERS_AXES = {qml.BasicEntanglerLayers: (2,), qml.StronglyEntanglingLayers: (3,)}
# A runner's tables grow with its register. This keeps 128 of up to 14 qubits, or two of 20.
_RUNNERS: LRUCache[Any, Runner] = LRUCache(2**21, getsizeof=lambda runner: 2 ** max(runner.program.n_qubits, 14))


class Group(NamedTuple):
    """What some parameters have in common, so that one `stack` joins them. A batch's axis is no part of `shape`."""

    kind: type
    dtype: Any
    shape: tuple[int, ...]
    is_batched: bool


def is_kept_whole(operation: Any) -> bool:
    if type(operation) in KEPT_WHOLE:
        return all(map(is_dense, operation.data))
    if isinstance(operation, qml.ops.Controlled | qml.ops.Adjoint):
        return is_kept_whole(operation.base)
    return isinstance(operation, qml.Projector)  # which selects the outcome of a deferred measurement


@dataclass(frozen=True, eq=False)
class Parted:
    """A tape's `key`, which is the same for all tapes of its structure, and its parameters in groups."""

    tape: Any
    key: Hashable
    groups: dict[Group, list[Any]]
    places: list[list[tuple[Group, int]]]  # for each operation, where its parameters are

    @classmethod
    def of(cls, tape: Any) -> "Parted":
        groups: dict[Group, list[Any]] = defaultdict(list)
        key, places = [], []
        for operation in tape.operations:
            found = []
            if (data := operation.data) and not isinstance(operation, qml.Projector):
                for parameter, n_axes in zip(data, _axes_of(operation), strict=True):
                    shape = tuple(getattr(parameter, "shape", ()))
                    is_batched = len(shape) > n_axes
                    group = Group(type(parameter), getattr(parameter, "dtype", None), shape[is_batched:], is_batched)
                    found.append((group, len(groups[group])))
                    groups[group].append(parameter)
            places.append(found)
            key.append((_outline(operation, with_values=not found), *found))
        return cls(tape, (*key, *map(_measured, tape.measurements)), dict(groups), places)

    def stacks(self) -> list[Any]:
        """Join each group's parameters, in their own interface, as (members, …) or (members, batch, …)."""
        return [qml.math.stack(members) for members in self.groups.values()]

    def arguments(self, stacks: Sequence[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """Turn `stacks` into what a runner takes: rows of all that is batched, and the others as named weights."""
        rows, weights = [], {}
        for number, (group, stack) in enumerate(zip(self.groups, stacks, strict=True)):
            real = torch.view_as_real(stack.resolve_conj()) if stack.is_complex() else stack
            if group.is_batched:
                rows.append(real.movedim(1, 0).flatten(1))
            else:
                weights[str(number)] = real if real.is_floating_point() else real.double()
        return torch.cat(rows, 1) if len(rows) > 1 else rows[0] if rows else torch.empty(1, 0), weights


@cached(_RUNNERS, lambda parted, stacks, *options: (parted.key, *options), Lock())
def runner_for(parted: Parted, stacks: Sequence[Tensor], labels: tuple[Any, ...], dtype: torch.dtype) -> Runner:
    """Trace the tape on its first row of parameters. Any other tape of its structure gets the same runner."""
    with torch.inference_mode(False), torch.enable_grad():
        rows, weights = parted.arguments([stack.detach() for stack in stacks])
        leaves: dict[str | None, Tensor] = {None: rows[0].double().clone()}
        leaves.update((name, weight.double().clone()) for name, weight in weights.items())
        tracer = Tracer()
        for name, leaf in leaves.items():
            tracer.watch(leaf.requires_grad_(), name)
        with tracer:
            members = _members(parted, stacks, leaves)
            operations = [
                _bound(operation, [members[group][index] for group, index in places]) if places else operation
                for operation, places in zip(parted.tape.operations, parted.places, strict=True)
            ]
            unrolled = unroll(operations, tracer.is_traced)
        return Runner(compile_tape(unrolled, parted.tape.measurements, labels, tracer)).to(dtype)


def _axes_of(operation: Any) -> tuple[int, ...]:
    """Count each parameter's axes, less a batch's."""
    return _LAYERS_AXES.get(type(innermost(operation))) or operation.ndim_params


def is_dense(parameter: Any) -> bool:
    """A list of autograd's numbers becomes an array of objects."""
    return not (issparse(parameter) or (isinstance(parameter, np.ndarray) and parameter.dtype == object))


def _members(parted: Parted, stacks: Sequence[Tensor], leaves: dict[str | None, Tensor]) -> dict[Group, Any]:
    """Undo `arguments` for one row."""
    members, row = {}, leaves[None]
    for number, (group, stack) in enumerate(zip(parted.groups, stacks, strict=True)):
        shape = torch.Size([len(stack), *group.shape, *[2] * stack.is_complex()])
        if group.is_batched:
            real, row = row[: shape.numel()].view(shape), row[shape.numel() :]
        else:
            real = leaves[str(number)]
        members[group] = (torch.complex(*real.unbind(-1)) if stack.is_complex() else real).unbind()
    return members


def _bound(operation: Any, parameters: list[Tensor]) -> Any:
    if isinstance(operation, qml.StatePrep):  # it was padded and normalised when it was made
        return qml.StatePrep(*parameters, operation.wires)
    return with_parameters(operation, parameters)


def _outline(operation: Any, *, with_values: bool) -> tuple[Any, ...]:
    """Describe an operator by the parts from which PennyLane itself would rebuild it."""
    parts, options = operation._flatten()
    if type(operation) in _TEMPLATES:
        options = _as_tuples(options)
    if not with_values and not (parts and isinstance(parts[0], Operator)):
        return type(operation), options
    return type(operation), options, tuple(_part(part, with_values=with_values) for part in parts)


def _as_tuples(option: Any) -> Hashable:
    """A template keeps the lists that it was given."""
    return tuple(map(_as_tuples, option)) if isinstance(option, list | tuple | np.ndarray) else option


def _part(part: Any, *, with_values: bool) -> tuple[Any, ...]:
    if isinstance(part, Operator):
        return _outline(part, with_values=with_values)
    if isinstance(part, list | tuple):
        return tuple(_part(each, with_values=with_values) for each in part)
    values = np.asarray(qml.math.toarray(part))
    return values.dtype, values.shape, values.tobytes()


def _measured(measurement: Any) -> tuple[Any, ...]:
    if measurement.obs is not None:
        return type(measurement), _outline(measurement.obs, with_values=True)
    has_values = not isinstance(measurement, ProbabilityMP)
    return type(measurement), measurement.wires, _part(measurement.eigvals() if has_values else (), with_values=True)
