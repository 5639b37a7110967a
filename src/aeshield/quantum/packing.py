"""Fit a list of gates into as few layers of `Rot`s as it allows."""

import math

from aeshield.quantum.circuit import Circuit, Gate

_PHI, _THETA, _OMEGA = range(3)


class Packer:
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
        return Circuit(self.n_qubits, tuple(tuple(gate for gate, _ in block) for block in self._blocks))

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
