"""Pack an imported circuit's gates into the layers and blocks that the simulator runs."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from aeshield.quantum.circuit import Circuit, Gate
from aeshield.quantum.imported.formula import Formula
from aeshield.quantum.imported.program import Step

_PHI, _THETA, _OMEGA = range(3)


class Packed(nn.Module):
    """Rotations, entanglers and channels as a `circuit`, with its weights and angles picked from a formula's values."""

    _offsets: Tensor
    _places: Tensor

    def __init__(self, steps: Iterable[Step], formula: Formula, n_qubits: int) -> None:
        super().__init__()
        packer = _Packer(n_qubits)
        for name, wires, ids, strength in steps:
            if ids and not formula.depends_on_input(ids):
                packer.add_rotation(name, wires[0], *ids)
            else:
                packer.add_gate(Gate(name, wires, strength), *ids)
        self.circuit = packer.circuit
        self._terms = formula.gather([key for _, key in packer.terms]) if packer.terms else None
        self._uploads = formula.gather(packer.uploads) if packer.uploads else None
        offsets = [0.0] * (3 * n_qubits * self.circuit.n_layers)
        for place, constant in packer.constants:
            offsets[place] += constant
        self.register_buffer("_offsets", torch.tensor(offsets, dtype=torch.float64), persistent=False)
        self.register_buffer("_places", torch.tensor([place for place, _ in packer.terms]).long(), persistent=False)

    def weights(self, values: Sequence[Tensor]) -> Tensor:
        flat = self._offsets
        if self._terms is not None:
            flat = flat.index_add(0, self._places, self._terms(values).to(flat.dtype))
        return flat.view(self.circuit.n_layers, self.circuit.n_qubits, 3)

    def angles(self, values: Sequence[Tensor]) -> Tensor | None:
        return None if self._uploads is None else self._uploads(values).T.to(self._offsets.dtype)


class _Packer:
    """Takes gates in order. Rotations that all images share merge into `Rot`s, and the rest go in the blocks between.

    A weight is then the sum of some of those rotations' angles, and a constant.
    """

    def __init__(self, n_qubits: int) -> None:
        self.n_qubits = n_qubits
        self.terms: list[tuple[int, int]] = []  # (place among the flattened weights, the angle's key)
        self.constants: list[tuple[int, float]] = []
        self._blocks: list[list[tuple[Gate, int | None]]] = [[]]
        self._block_of = [0] * n_qubits  # the earliest block that a wire's next gate can join
        self._open: list[int | None] = [None] * n_qubits  # where the wire's last `Rot` can take another RZ

    @property
    def circuit(self) -> Circuit:
        blocks = tuple(tuple(gate for gate, _ in block) for block in self._blocks)
        used = (place for place, _ in (*self.terms, *self.constants))
        return Circuit(self.n_qubits, blocks, frozenset(range(3 * self.n_qubits * (len(blocks) - 1))).difference(used))

    @property
    def uploads(self) -> list[int]:
        """The keys of the uploads' angles, in the circuit's order."""
        return [key for block in self._blocks for _, key in block if key is not None]

    def add_gate(self, gate: Gate, key: int | None = None) -> None:
        """Add an entangler, a channel, or an upload with the key of its angle."""
        block = max(self._block_of[wire] for wire in gate.wires)
        self._blocks[block].append((gate, key))
        for wire in gate.wires:
            self._block_of[wire], self._open[wire] = block, None

    def add_rotation(self, name: str, wire: int, key: int) -> None:
        """Add an RX, RY or RZ whose angle all images share."""
        if self._open[wire] is None or (name != "RZ" and self._open[wire] == _OMEGA):
            self._block_of[wire] += 1
            self._open[wire] = _PHI
            if self._block_of[wire] == len(self._blocks):
                self._blocks.append([])
        rot = 3 * ((self._block_of[wire] - 1) * self.n_qubits + wire)
        if name == "RZ":
            self.terms.append((rot + (self._open[wire] or _PHI), key))
            return
        self.terms.append((rot + _THETA, key))
        self._open[wire] = _OMEGA
        if name == "RX":
            self.constants += [(rot + _PHI, math.pi / 2), (rot + _OMEGA, -math.pi / 2)]
