"""A circuit's stages as small matrices, for the executors in plain torch."""

from collections.abc import Callable

import torch
from torch import Tensor

from aeshield.core.precision import full_precision
from aeshield.quantum import pauli
from aeshield.quantum.circuit import UPLOADS, Block, Circuit

Pass = tuple[Block, list[Tensor]]  # entanglers, and then a matrix for each wire: (d, d), or (batch, d, d)


def passes_of(
    circuit: Circuit, weights: Tensor, angles: Tensor, rotation: Callable[[str, Tensor], Tensor]
) -> list[Pass]:
    """Multiply together all that happens to each wire between one run of entanglers and the next.

    `rotation` gives the matrices of RX, RY and RZ. Channels need those of the Pauli basis. The first pass has no
    entanglers.
    """
    names = [gate.name for block in circuit.blocks for gate in block if gate.name in UPLOADS]
    uploads = {
        axis: iter(rotation(axis, angles.T[[column for column, name in enumerate(names) if name == axis]]))
        for axis in set(names)
    }
    with full_precision(weights):
        phi, theta, omega = weights.unbind(2)
        rots = rotation("RZ", omega) @ rotation("RY", theta) @ rotation("RZ", phi)
        layers, idle = iter(rots), torch.eye(rots.shape[-1], dtype=rots.dtype, device=rots.device)
        passes: list[Pass] = [((), [idle] * circuit.n_qubits)]

        def append(wire: int, matrix: Tensor) -> None:
            matrices = passes[-1][1]
            matrices[wire] = matrix if matrices[wire] is idle else matrix @ matrices[wire]

        for stage in circuit.stages:
            if stage.entanglers:
                passes.append((stage.entanglers, [idle] * circuit.n_qubits))
            for name, (wire,), strength in stage.singles:
                append(wire, next(uploads[name]) if name in UPLOADS else idle.new_tensor(pauli.channel(name, strength)))
            for wire, matrix in enumerate(next(layers) if stage.is_layer else ()):
                append(wire, matrix)
    return passes
