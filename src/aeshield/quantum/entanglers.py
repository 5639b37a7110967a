"""A run of CNOTs and CZs on a state vector, which only moves amplitudes and changes their signs."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from aeshield.quantum.circuit import Block


def permutation_tables(runs: Sequence[Block], n_qubits: int, size: int) -> tuple[ndarray, ndarray, ndarray]:
    """Return each run's row in two tables, and then those: the `permutation`s of the distinct runs, and their signs."""
    rows = {run: row for row, run in enumerate(dict.fromkeys(runs))}
    sources, signs = zip(*(permutation(run, n_qubits, size) for run in rows), strict=True)
    return np.array([rows[run] for run in runs]), np.stack(sources), np.stack(signs)


def permutation(entanglers: Block, n_qubits: int, size: int) -> tuple[ndarray, ndarray]:
    """For each index below `size`, return the one whose amplitude the entanglers bring there, and the sign it takes."""
    indices, signs = np.arange(size, dtype=np.uint32), np.ones(size, np.int8)
    for gate in reversed(entanglers):
        control, target = (n_qubits - 1 - wire for wire in gate.wires)
        if gate.name == "CZ":
            signs[(indices >> control) & (indices >> target) & 1 == 1] *= -1
        else:
            indices ^= (indices >> control & 1) << target
    return indices, signs
