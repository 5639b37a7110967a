"""Share a tape's measurements out among bases, so that one run serves all that agree on each wire."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, ProbabilityMP, VarianceMP
from scipy.sparse import issparse

from aeshield.quantum.imported.program import Term

_TO_Z = {"X": (qml.RY, -math.pi / 2), "Y": (qml.RX, math.pi / 2)}  # the rotation that turns each Pauli into Z


@dataclass
class Basis:
    """A `Setting` whose turns are still PennyLane's gates."""

    axes: dict[int, object] = field(default_factory=dict)  # each wire's Pauli, or a mark of one observable's own basis
    gates: list[Any] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    marginals: list[tuple[int, tuple[int, ...]]] = field(default_factory=list)


def is_readable(measurement: Any) -> bool:
    """Tell whether a program can measure this."""
    if isinstance(measurement, ProbabilityMP):
        return measurement.obs is None
    return isinstance(measurement, ExpectationMP | VarianceMP) and not is_sparse(measurement)


def is_sparse(measurement: Any) -> bool:
    return any(map(issparse, getattr(measurement.obs, "data", ())))


def width_of(measurement: Any) -> int:
    return 2 ** len(measurement.wires) if isinstance(measurement, ProbabilityMP) else 1


def bases_of(measurements: Sequence[Any], wires: Mapping[Any, int]) -> tuple[list[Basis], tuple[int, ...]]:
    """Return the bases, and the columns that are variances. `wires` has our number for each label."""
    bases, variances = [Basis()], list[int]()
    column, n_outputs = 0, sum(map(width_of, measurements))

    def basis_for(axes: Mapping[Any, object]) -> Basis:
        agree = (basis for basis in bases if all(basis.axes.get(wires[w], axis) == axis for w, axis in axes.items()))
        if (basis := next(agree, None)) is None:
            bases.append(basis := Basis())
        for label, axis in axes.items():
            if wires[label] not in basis.axes and axis in _TO_Z:
                rotation, angle = _TO_Z[axis]
                basis.gates.append(rotation(angle, label))
            basis.axes[wires[label]] = axis
        return basis

    def add_words(column: int, words: Mapping[Any, complex]) -> None:
        for word, coefficient in words.items():
            read = tuple(wires[label] for label in word)
            basis_for(word).terms.append(Term(column, read, complex(coefficient).real, "".join(word.values())))

    def add_table(powers: Mapping[int, int], coefficient: complex, part: Any) -> None:
        """Add an observable, or a measurement that has none, to each of these columns in its power."""
        gates, read = part.diagonalizing_gates(), tuple(wires[label] for label in part.wires)
        basis = basis_for(dict.fromkeys(part.wires, object() if gates else "Z"))
        basis.gates += gates
        eigenvalues = np.real(qml.math.toarray(part.eigvals())).astype(float)
        for column, power in powers.items():
            basis.terms.append(Term(column, read, complex(coefficient).real, "", tuple((eigenvalues**power).tolist())))

    for measurement in measurements:
        observable, words = measurement.obs, getattr(measurement.obs, "pauli_rep", None)
        if isinstance(measurement, ProbabilityMP):
            read = tuple(wires[label] for label in measurement.wires)
            basis_for(dict.fromkeys(measurement.wires, "Z")).marginals.append((column, read))
        elif isinstance(measurement, VarianceMP):
            mean = n_outputs + len(variances)
            variances.append(column)
            if words is None:
                add_table({column: 2, mean: 1}, 1, measurement if observable is None else observable)
            else:
                (square := words @ words).simplify()
                add_words(column, square)
                add_words(mean, words)
        else:
            for coefficient, part in _summands(measurement if observable is None else observable):
                if (words := getattr(part, "pauli_rep", None)) is None:
                    add_table({column: 1}, coefficient, part)
                else:
                    add_words(column, coefficient * words)
        column += width_of(measurement)
    return bases, tuple(variances)


def _summands(observable: Any, factor: complex = 1) -> Iterator[tuple[complex, Any]]:
    if getattr(observable, "pauli_rep", None) is not None:
        yield factor, observable
    elif isinstance(observable, qml.ops.Sum):
        for part in observable.operands:
            yield from _summands(part, factor)
    elif isinstance(observable, qml.ops.SProd):
        yield from _summands(observable.base, factor * complex(observable.scalar))
    else:
        yield factor, observable
