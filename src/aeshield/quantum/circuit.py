"""What a circuit is, apart from how it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor

MAX_QUBITS = 20

ENTANGLERS = ("CNOT", "CZ")
UPLOADS = ("RX", "RY", "RZ")
CHANNELS = ("DepolarizingChannel", "AmplitudeDamping", "PhaseDamping", "BitFlip", "PhaseFlip")


class Gate(NamedTuple):
    """An entangler, an upload or a channel, by its name in PennyLane. An upload's angle differs from image to image."""

    name: str
    wires: tuple[int, ...]
    strength: float = 0.0  # of a channel


Block = tuple[Gate, ...]


class Stage(NamedTuple):
    """One fused pass: entanglers, and then either gates on single wires or the next layer of `Rot`s."""

    entanglers: Block
    singles: Block
    is_layer: bool


@dataclass(frozen=True)
class Circuit:
    """Layers of one `Rot` a wire, with a block of other gates before, between and after them.

    The numbers are kept apart: the layers' as weights (layers, qubits, 3), and the uploads', in order, as angles
    (batch, uploads).
    """

    n_qubits: int
    blocks: tuple[Block, ...]
    idle: frozenset[int] = frozenset()  # flattened weights that are always 0: an executor may skip them

    @cached_property
    def n_layers(self) -> int:
        return len(self.blocks) - 1

    @cached_property
    def n_uploads(self) -> int:
        return sum(gate.name in UPLOADS for block in self.blocks for gate in block)

    @cached_property
    def is_noisy(self) -> bool:
        return any(gate.name in CHANNELS for block in self.blocks for gate in block)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The plan that every executor follows. It does not end on a layer."""
        stages = []
        for number, block in enumerate(self.blocks):
            entanglers: Block = ()
            for entangles, run in groupby(block, lambda gate: gate.name in ENTANGLERS):
                if entangles:
                    entanglers = tuple(run)
                else:
                    stages.append(Stage(entanglers, tuple(run), is_layer=False))
                    entanglers = ()
            stages.append(Stage(entanglers, (), is_layer=number < self.n_layers))
        return tuple(stages)

    def adjoint(self) -> "Circuit":
        """Return the circuit that undoes this one, if it has only entanglers, when it is given `adjoint_weights`."""
        return Circuit(self.n_qubits, tuple(block[::-1] for block in self.blocks[::-1]))

    def then(self, between: Block, other: "Circuit") -> "Circuit":
        """Join two circuits, with some gates between them."""
        seam = self.blocks[-1] + between + other.blocks[0]
        return Circuit(self.n_qubits, (*self.blocks[:-1], seam, *other.blocks[1:]))


def check_qubits(n_qubits: int) -> None:
    """Refuse a register that is too wide, before anything of its size is allocated."""
    if n_qubits > MAX_QUBITS:
        raise ValueError(
            f"n_qubits is at most {MAX_QUBITS}, got {n_qubits}: each state would take {_memory(n_qubits + 3)}, and a "
            f"gradient {_memory(n_qubits + 8)} on each thread. Use fewer qubits, or smaller images."
        )


def adjoint_weights(weights: Tensor) -> Tensor:
    """Reverse the layers, and turn each Rot(φ, θ, ω) into its inverse, Rot(−ω, −θ, −φ)."""
    return -weights.flip(0, 2)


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
        elif gate.name == "CNOT":
            indices ^= (indices >> control & 1) << target
        else:
            raise NotImplementedError(f"{gate.name} has no permutation.")
    return indices, signs


def _memory(bits: int) -> str:
    """Spell out 2**bits bytes, from a MiB up."""
    return f"{2 ** (bits % 10)} {'MGTP'[bits // 10 - 2]}iB" if bits < 60 else f"2^{bits} bytes"
