"""The layered circuits of the VQC and the QAE."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Literal

from aeshield.quantum.circuit import Block, Circuit, Gate

Entangler = Literal["cnot", "cz"]
Topology = Literal["ring", "line", "all_pairs", "none"]


def layered(
    n_qubits: int,
    n_layers: int,
    *,
    entangler: Entangler = "cnot",
    topology: Topology = "ring",
    ranges: int | Sequence[int] | None = None,
    uploading_layers: int = 0,
    channels: Block = (),
) -> Circuit:
    """Describe layers of `Rot`s, entanglers and `channels`. The first `uploading_layers` start with an RY a wire.

    A ring is PennyLane's `StronglyEntanglingLayers`, in which one int stands for the same range in every layer.
    """
    if ranges is None:
        ranges = [layer % max(n_qubits - 1, 1) + 1 for layer in range(n_layers)]
    elif topology != "ring":
        raise ValueError(f"ranges are the reaches of a ring, and topology={topology!r} has none. Leave them out.")
    elif isinstance(ranges, int):
        ranges = [ranges] * n_layers
    if len(ranges) != n_layers:
        raise ValueError(f"ranges needs one entry for each of n_layers={n_layers}, got {len(ranges)}.")
    endings = {
        reach: (*(Gate(entangler.upper(), pair) for pair in _pairs(n_qubits, topology, reach)), *channels)
        for reach in set(ranges)
    }
    uploads = tuple(Gate("RY", (wire,)) for wire in range(n_qubits))
    blocks = [(), *(endings[reach] for reach in ranges)]
    return Circuit(n_qubits, (*(block + uploads for block in blocks[:uploading_layers]), *blocks[uploading_layers:]))


def _pairs(n_qubits: int, topology: Topology, reach: int) -> list[tuple[int, int]]:
    wires = range(n_qubits)
    if n_qubits == 1 or topology == "none":
        return []
    if topology != "ring":
        return list(pairwise(wires) if topology == "line" else combinations(wires, 2))
    if reach % n_qubits == 0:
        raise ValueError(f"ranges must not hold a multiple of n_qubits={n_qubits}, got {reach}.")
    return [(wire, (wire + reach) % n_qubits) for wire in wires]
