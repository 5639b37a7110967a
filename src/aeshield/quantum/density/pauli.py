"""Density matrices and gates in the Pauli basis, where both are real.

A mixed state is the vector of the means of all words of I, X, Y and Z, with wire 0 as the top digit in base 4. A gate
or a channel on one wire is then a 4 × 4 matrix, and entanglers only permute the words and change their signs.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from aeshield.quantum.circuit import UPLOADS, Block, Gate
from aeshield.quantum.readout import bits_of
from aeshield.quantum.wires import on_each_wire

_PAULIS = torch.tensor([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_UNITARIES = {"CNOT": torch.block_diag(_PAULIS[0], _PAULIS[1]), "CZ": torch.block_diag(_PAULIS[0], _PAULIS[3])}


def from_state(state: Tensor, n_qubits: int) -> Tensor:
    """Map pure states (batch, parts, width) to mixed ones (batch, words)."""
    batch, parts, width = state.shape
    amplitudes = torch.complex(*pad(state, (0, 2**n_qubits - width, 0, 2 - parts)).unbind(1))
    by_wire = amplitudes.view(batch, *[2, 1] * n_qubits).conj() * amplitudes.view(batch, *[1, 2] * n_qubits)
    return on_each_wire(by_wire.flatten(1), [_PAULIS.flatten(1).to(amplitudes)] * n_qubits).real


def to_forms(words: Tensor, n_qubits: int) -> Tensor:
    """Map observables (count, words) to the real parts of their matrices (count, amplitudes, amplitudes)."""
    words = torch.complex(words, torch.zeros_like(words))
    by_wire = on_each_wire(words, [_PAULIS.flatten(1).T.to(words)] * n_qubits).real.unflatten(1, [2] * 2 * n_qubits)
    rows_first = by_wire.permute(0, *range(1, 2 * n_qubits, 2), *range(2, 2 * n_qubits + 1, 2))
    return rows_first.reshape(len(words), 2**n_qubits, 2**n_qubits)


def to_probabilities(words: Tensor, n_qubits: int) -> Tensor:
    """Map mixed states (batch, words) to the probabilities (batch, amplitudes) of their readings."""
    return _walsh(words[:, _diagonal_words(n_qubits)], n_qubits)


def from_diagonals(diagonals: Tensor, n_qubits: int) -> Tensor:
    """Map diagonal observables (count, amplitudes) to their coefficients (count, words)."""
    words = diagonals.new_zeros(len(diagonals), 4**n_qubits)
    words[:, _diagonal_words(n_qubits)] = _walsh(diagonals, n_qubits)
    return words


def rotation(name: str, angles: Tensor) -> Tensor:
    """Return the matrices (..., 4, 4) of RX, RY or RZ."""
    first, second = (1 + (UPLOADS.index(name) + step) % 3 for step in (1, 2))
    plane, turn = angles.new_zeros(2, 4, 4)
    plane[first, first] = plane[second, second] = turn[second, first] = 1
    angles = angles[..., None, None]
    return torch.eye(4).to(plane) - plane + plane * angles.cos() + (turn - turn.T) * angles.sin()


@lru_cache(maxsize=256)
def channel(name: str, strength: float) -> list[list[float]]:
    """Return a channel's matrix. Each of them shrinks the Bloch sphere, and amplitude damping also lifts it."""
    depolarized, damped, flipped = 1 - 4 * strength / 3, math.sqrt(1 - strength), 1 - 2 * strength
    x, y, z, lift = {
        "DepolarizingChannel": (depolarized, depolarized, depolarized, 0),
        "AmplitudeDamping": (damped, damped, 1 - strength, strength),
        "PhaseDamping": (damped, damped, 1, 0),
        "BitFlip": (1, flipped, flipped, 0),
        "PhaseFlip": (flipped, flipped, 1, 0),
    }[name]
    return [[1, 0, 0, 0], [0, x, 0, 0], [0, 0, y, 0], [lift, 0, 0, z]]


@lru_cache(maxsize=64)
def permutation(entanglers: Block, n_qubits: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each word, return the one whose coefficient the entanglers bring there, and the sign that it takes."""
    with torch.inference_mode(False):  # a later call may need a gradient through them
        sources, signs = torch.arange(4**n_qubits, dtype=torch.int32), torch.ones(4**n_qubits, dtype=torch.int8)
        for gate in reversed(entanglers):
            pair_sources, pair_signs = _on_pairs(gate)
            high, low = (2 * (n_qubits - 1 - wire) for wire in gate.wires)
            pairs = (sources >> high & 3) << 2 | sources >> low & 3
            changes = pairs ^ pair_sources[pairs]
            sources ^= (changes >> 2) << high | (changes & 3) << low
            signs *= pair_signs[pairs]
        return sources.to(device), signs.to(device)


def _on_pairs(gate: Gate) -> tuple[Tensor, Tensor]:
    unitary = _UNITARIES[gate.name]
    words = torch.stack([torch.kron(first, second) for first in _PAULIS for second in _PAULIS])
    matrix = torch.einsum("pij,qji->pq", words, unitary @ words @ unitary).real / 4
    return matrix.abs().argmax(1).int(), matrix.sum(1).to(torch.int8)


def _diagonal_words(n_qubits: int) -> Tensor:
    """Number the words of I and Z alone, in the order of the amplitudes."""
    return (3 * bits_of(n_qubits) * 4 ** torch.arange(n_qubits).flip(0)).sum(1)


def _walsh(rows: Tensor, n_qubits: int) -> Tensor:
    return on_each_wire(rows, [rows.new_tensor([[0.5, 0.5], [0.5, -0.5]])] * n_qubits)
