"""A circuit as passes of one small matrix a wire, for the two executors in plain torch."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from aeshield.core.torch_modes import full_precision
from aeshield.quantum.circuit import UPLOADS, Block, Circuit

Pass = tuple[Block, list[Tensor]]  # entanglers, and then a matrix for each wire: (d, d), or (batch, d, d)
_BLOCK = 16  # neighbouring wires merge into matrices of this size: smaller ones would only stream memory


def passes_of(
    circuit: Circuit,
    weights: Tensor,
    angles: Tensor,
    rotation: Callable[[str, Tensor], Tensor],
    channel: Callable[[str, float], Any] = lambda name, strength: None,
) -> list[Pass]:
    """Multiply together all that happens to each wire between one run of entanglers and the next.

    `rotation` and `channel` give the gates' matrices. The first pass has no entanglers.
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
                append(wire, next(uploads[name]) if name in UPLOADS else idle.new_tensor(channel(name, strength)))
            for wire, matrix in enumerate(next(layers) if stage.is_layer else ()):
                append(wire, matrix)
    return passes


def on_each_wire(rows: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply rows (batch, d**wires) by the Kronecker product of one matrix a wire, (d, d) or (batch, d, d)."""
    batch, size = rows.shape
    step = (_BLOCK.bit_length() - 1) // (matrices[0].shape[-1].bit_length() - 1)
    with full_precision(rows):
        for first in range(0, len(matrices), step):
            block = reduce(_kron, matrices[first : first + step])
            width = block.shape[-1]
            # The leading wires come out last, so after the last block all are back in their order.
            rows = torch.bmm(rows.reshape(batch, width, size // width).mT, block.mT.expand(batch, width, width))
    return rows.view(batch, size)


def _kron(left: Tensor, right: Tensor) -> Tensor:
    return (left[..., :, None, :, None] * right[..., None, :, None, :]).flatten(-4, -3).flatten(-2)
