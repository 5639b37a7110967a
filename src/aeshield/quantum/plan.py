"""Turn a circuit and its weights into the tables that the CPU kernels read, and their sums back into gradients.

Rot = RZ RY RZ. Everything diagonal between two layers of RY merges into one table of phases. RY is
cos · [[1, −t], [t, 1]], and its cosine joins the phases too. To keep |t| ≤ 1, half turns are pulled out as
RY(π) = X Z. These Xs and the CNOTs move no data: they only change the table of where each amplitude lies.
The signs of CZs join the phases. Bit b of an index is wire n_qubits − 1 − b.

The tables have a row for each of the circuit's stages. One that is no layer has zero angles, and so only phases, which
its uploads follow. The last is such a stage.
"""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy import ndarray

from aeshield.quantum.circuit import Block, Circuit
from aeshield.quantum.jit import kernel
from aeshield.quantum.simd import LANES
from aeshield.quantum.sweeps import PHASED_BITS, WIDEST_BACKWARD, WIDEST_FORWARD

_FEWEST_BITS = LANES.bit_length() - 1  # the kernels take 16 amplitudes at a time; smaller circuits get idle wires
_BLOCK_BITS = 7  # 128 amplitudes of a state and its cotangent fit in the L1 cache
# An upload rotates two planes, x to y each. They are among the parts of a pair of amplitudes: 2 × amplitude + part.
_PLANES = {"RX": (3, 0, 1, 2), "RY": (0, 2, 1, 3), "RZ": (1, 0, 2, 3)}


class Layout:
    """What the kernels need of a circuit, whatever its weights."""

    def __init__(self, circuit: Circuit) -> None:
        self.n_bits = n_bits = max(circuit.n_qubits, _FEWEST_BITS)
        self.size = 2**n_bits
        self.entry = np.arange(self.size, dtype=np.uint32) * (2 * LANES)
        blocks = [stage.entanglers for stage in circuit.stages]
        distinct = {block: _permutation(block, circuit.n_qubits, self.size) for block in set(blocks)}
        self.sources, self.signs = (np.stack([distinct[block][table] for block in blocks]) for table in (0, 1))
        self.is_layer = np.array([stage.is_layer for stage in circuit.stages])
        self.first_uploads = np.cumsum([0, *(len(stage.singles) for stage in circuit.stages)])
        gates = [gate for stage in circuit.stages for gate in stage.singles]
        uploads = [(circuit.n_qubits - 1 - gate.wires[0], *_PLANES[gate.name]) for gate in gates]
        self.uploads = np.array(uploads, np.uint32).reshape(-1, 5)
        self.forward_sweeps = _schedule(n_bits, WIDEST_FORWARD)
        self.backward_sweeps = _schedule(n_bits, WIDEST_BACKWARD)[::-1].copy()
        self.phase_sweeps = np.array([(PHASED_BITS, 0, 0, self.size >> PHASED_BITS)], np.uint32)

    @property
    def stages(self) -> tuple[ndarray, ...]:
        return self.is_layer, self.first_uploads, self.uploads


layout_of = lru_cache(maxsize=16)(Layout)


class Plan:
    """A circuit at fixed weights (layers, qubits, 3)."""

    def __init__(self, layout: Layout, weights: ndarray) -> None:
        self.layout, self.n_qubits = layout, weights.shape[1]
        angles = np.zeros((len(layout.is_layer), layout.n_bits, 3))
        angles[layout.is_layer, : self.n_qubits] = weights[:, ::-1]
        self.places = np.empty(layout.sources.shape, np.uint32)
        self.phases = np.empty((*layout.sources.shape, 2), np.float32)
        self.tangents = np.empty(angles.shape[:2], np.float32)
        self.flips = np.empty(len(angles), np.uint32)
        scratch = np.empty((2, layout.size), np.complex128)
        _fill(angles, layout.sources, layout.signs, *self.tables, self.flips, *scratch)

    @property
    def tables(self) -> tuple[ndarray, ...]:
        return self.layout.entry, self.places, self.phases, self.tangents

    def new_sums(self, copies: int) -> tuple[ndarray, ndarray]:
        """Allocate what the backward kernel adds to, one copy a thread."""
        phase_sums = np.zeros((copies, *self.places.shape), np.float32)
        return phase_sums, np.zeros((copies, *self.tangents.shape, LANES), np.float32)

    def weight_gradient(self, phase_sums: ndarray, turn_sums: ndarray) -> ndarray:
        """Turn the backward kernel's sums into the gradient (layers, qubits, 3)."""
        gradient = np.empty((*self.tangents.shape, 3), np.float32)
        scratch = np.empty((2, self.layout.size))
        _differentiate(phase_sums, turn_sums, self.layout.sources, self.tangents, self.flips, gradient, *scratch)
        return gradient[self.layout.is_layer, self.n_qubits - 1 :: -1].copy()


def _permutation(entanglers: Block, n_qubits: int, size: int) -> tuple[ndarray, ndarray]:
    """For each index, return the one whose amplitude the entanglers bring there, and the sign that it takes."""
    indices, signs = np.arange(size, dtype=np.uint32), np.ones(size, np.int8)
    for gate in reversed(entanglers):
        control, target = (n_qubits - 1 - wire for wire in gate.wires)
        if gate.name == "CZ":
            signs[(indices >> control) & (indices >> target) & 1 == 1] *= -1
        else:
            indices ^= (indices >> control & 1) << target
    return indices, signs


def _schedule(n_bits: int, widest: int) -> ndarray:
    """List a layer's sweeps from the lowest bit up, as (width, lowest bit, first group, end group).

    The low bits are finished block by block, while a block is in the cache.
    """
    n_sweeps = math.ceil((n_bits - PHASED_BITS) / widest)
    edges = [PHASED_BITS + (n_bits - PHASED_BITS) * sweep // n_sweeps for sweep in range(n_sweeps + 1)]
    spans = [range(low, high) for low, high in pairwise([0, *edges])]
    inner = [span for span in spans if span[-1] < _BLOCK_BITS]
    size, block = 2**n_bits, 2 ** (inner[-1][-1] + 1)
    visits = [(span, start, start + block) for start in range(0, size, block) for span in inner]
    visits += [(span, 0, size) for span in spans[len(inner) :]]
    rows = [(len(span), span[0], start >> len(span), stop >> len(span)) for span, start, stop in visits]
    return np.array(rows, np.uint32)


@kernel
def _fill(
    angles: ndarray,
    sources: ndarray,
    signs: ndarray,
    entry: ndarray,
    places: ndarray,
    phases: ndarray,
    tangents: ndarray,
    flips: ndarray,
    before: ndarray,
    after: ndarray,
) -> None:
    """Build the tables. `before` is the diagonal ahead of a layer's RYs, and `after` that behind the previous ones."""
    for layer in range(len(angles)):
        before[0] = after[0] = 1
        flip = 0
        for bit in range(angles.shape[1]):
            half_turns = np.rint(angles[layer, bit, 1] / math.pi)
            tangents[layer, bit] = math.tan((angles[layer, bit, 1] - half_turns * math.pi) / 2)
            tangent = np.float64(tangents[layer, bit])  # as rounded, so that the gate stays unitary
            cos = (1 if half_turns % 4 < 2 else -1) / math.sqrt(1 + tangent * tangent)
            phi, omega = angles[layer, bit, 0] / 2, angles[layer - 1, bit, 2] / 2  # stage −1 is the last: zeros
            one = complex(cos * math.cos(phi), cos * math.sin(phi))
            if half_turns % 2 == 1:
                flip |= 1 << bit
                _double(before, bit, -one, one.conjugate())
            else:
                _double(before, bit, one.conjugate(), one)
            one = complex(math.cos(omega), math.sin(omega))
            _double(after, bit, one.conjugate(), one)
        flips[layer] = flip
        earlier = places[layer - 1] if layer else entry
        for i in range(len(entry)):
            source, sign = sources[layer, np.uint64(i ^ flip)], signs[layer, np.uint64(i ^ flip)]
            places[layer, i] = earlier[source]
            phase = before[i] * after[source]
            phases[layer, i, 0], phases[layer, i, 1] = sign * phase.real, sign * phase.imag


@kernel
def _double(diagonal: ndarray, bit: int, zero: complex, one: complex) -> None:
    """Extend a Kronecker product over the lower bits by diag(zero, one)."""
    upper = diagonal[1 << bit :]
    for i in range(1 << bit):
        upper[i] = diagonal[i] * one
        diagonal[i] *= zero


@kernel
def _differentiate(
    phase_sums: ndarray,
    turn_sums: ndarray,
    sources: ndarray,
    tangents: ndarray,
    flips: ndarray,
    gradient: ndarray,
    before: ndarray,
    after: ndarray,
) -> None:
    """Apply the chain rule to `_fill`."""
    for layer in range(len(tangents)):
        for i in range(len(before)):
            total = 0.0
            for copy in range(len(phase_sums)):
                total += phase_sums[copy, layer, i]
            unflipped = np.uint64(i ^ flips[layer])
            before[unflipped] = after[sources[layer, unflipped]] = total
        scale = 0.5  # the kernel leaves out each cosine, on both the state and the cotangent
        for bit in range(tangents.shape[1] - 1, -1, -1):
            total = 0.0
            for copy in range(len(turn_sums)):
                for lane in range(LANES):
                    total += turn_sums[copy, layer, bit, lane]
            gradient[layer, bit, 1] = scale * total
            scale /= 1 + np.float64(tangents[layer, bit]) ** 2
            gradient[layer, bit, 0] = _halve(before, bit)
            gradient[layer - 1, bit, 2] = _halve(after, bit)
        for bit in range(tangents.shape[1]):
            gradient[layer, bit, 0] *= scale
            gradient[layer - 1, bit, 2] *= scale


@kernel
def _halve(sums: ndarray, bit: int) -> float:
    """Sum a table's top bit out, and return its total where that bit is 1 less its total where it is 0."""
    upper, difference = sums[1 << bit :], 0.0
    for i in range(1 << bit):
        difference += upper[i] - sums[i]
        sums[i] += upper[i]
    return difference
