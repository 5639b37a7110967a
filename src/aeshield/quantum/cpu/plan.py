"""Turn a circuit and its weights into the tables that the CPU kernels read, and their sums back into gradients.

Rot = RZ RY RZ. Everything diagonal between two layers of RY merges into one table of phases. RY is
cos · [[1, −t], [t, 1]], and its cosine joins the phases too. To keep |t| ≤ 1, half turns are pulled out as
RY(π) = X Z. These Xs and the CNOTs move no data: they only change the table of where each amplitude lies.
The signs of CZs join the phases. Bit b of an index is wire n_qubits − 1 − b.

The tables have a row for each of the circuit's stages. One that is no layer has zero angles, and so only phases, which
its uploads follow. The last is such a stage.
"""

import math
from functools import cached_property
from itertools import accumulate, chain, pairwise

import numpy as np
from numpy import ndarray

from aeshield.quantum.circuit import Circuit, permutation_tables
from aeshield.quantum.cpu.jit import kernel, summing_kernel
from aeshield.quantum.cpu.simd import LANES
from aeshield.quantum.cpu.single import steps_of
from aeshield.quantum.cpu.vector_loops import LONGEST_SUM, PHASED_BITS, WIDEST_BACKWARD, WIDEST_FORWARD

_FEWEST_BITS = LANES.bit_length() - 1  # the kernels take `LANES` amplitudes at a time; smaller circuits get idle wires
_BLOCK_BITS = 7  # 128 amplitudes of a state and its cotangent fit in the L1 cache
# An upload rotates two planes, x to y each. They are among the parts of a pair of amplitudes: 2 × amplitude + part.
_PLANES = {"RX": (3, 0, 1, 2), "RY": (0, 2, 1, 3), "RZ": (1, 0, 2, 3)}


class Layout:
    """What the kernels need of a circuit, whatever its weights."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self.n_bits = n_bits = max(circuit.n_qubits, _FEWEST_BITS)
        self.size = 2**n_bits
        self.entry = np.arange(self.size, dtype=np.uint32) * (2 * LANES)
        blocks = [stage.entanglers for stage in circuit.stages]
        self.entanglers = permutation_tables(blocks, circuit.n_qubits, self.size)
        self.is_layer = np.array([stage.is_layer for stage in circuit.stages])
        self.stages = _stages(circuit, n_bits)
        self.passes = len(blocks) * n_bits + circuit.n_uploads  # of one wire each, over all amplitudes

    @cached_property
    def single_tables(self) -> tuple[ndarray, ...]:
        blocks, sources, signs = self.entanglers
        return steps_of(self._circuit, blocks), sources, signs


class Plan:
    """A circuit at fixed, contiguous weights (layers, qubits, 3)."""

    def __init__(self, layout: Layout, weights: ndarray) -> None:
        self.layout, self._shape, n_stages = layout, weights.shape, len(layout.is_layer)
        self.places = np.empty((n_stages, layout.size), np.uint32)
        self.tangents = np.empty((n_stages, layout.n_bits), np.float32)
        self.flips = np.empty(n_stages, np.uint32)
        self.tables = layout.entry, self.places, np.empty((n_stages, layout.size, 2), np.float32), self.tangents
        _fill(weights, layout.is_layer, *layout.entanglers, *self.tables, self.flips)

    def new_sums(self, copies: int) -> tuple[ndarray, ndarray]:
        """Allocate what the backward pass adds to, one copy a thread."""
        phase_sums = np.zeros((copies, *self.places.shape), np.float32)
        return phase_sums, np.zeros((copies, *self.tangents.shape, LANES), np.float32)

    def weight_gradient(self, phase_sums: ndarray, turn_sums: ndarray) -> ndarray:
        """Turn the backward pass's sums into the gradient (layers, qubits, 3)."""
        gradient, (blocks, sources, _) = np.empty(self._shape, np.float32), self.layout.entanglers
        _differentiate(
            phase_sums, turn_sums, self.layout.is_layer, blocks, sources, self.tangents, self.flips, gradient
        )
        return gradient


def _stages(circuit: Circuit, n_bits: int) -> tuple[ndarray, ndarray, ndarray]:
    """Return each stage's spans (stages, 4, 2) of rows, and the uploads and the sweeps that those are rows of.

    The spans are of its uploads, and of its sweeps forwards, backwards, and backwards with the weights' gradient.
    """
    forward, phases = _schedule(n_bits, WIDEST_FORWARD), [(PHASED_BITS, 0, 0, 2**n_bits >> PHASED_BITS)]
    schedules = phases, forward, forward[::-1], _schedule(n_bits, WIDEST_BACKWARD)[::-1]
    of_phases, *of_layer = pairwise(accumulate(map(len, schedules), initial=0))
    uploads = pairwise(accumulate((len(stage.singles) for stage in circuit.stages), initial=0))
    spans = [[next(uploads), *(of_layer if stage.is_layer else [of_phases] * 3)] for stage in circuit.stages]
    return np.array(spans), _uploads(circuit, n_bits), np.array(list(chain(*schedules)), np.uint32)


def _uploads(circuit: Circuit, n_bits: int) -> ndarray:
    """List the uploads as (bit, x, y, x, y, column of its angle, how many low bits it must visit).

    Those that open the circuit go from the lowest bit up. All higher bits that the input leaves out are then still 0,
    so that an angle encoding costs two passes, and not one a wire.
    """
    gates = [gate for stage in circuit.stages for gate in stage.singles]
    rows = [(circuit.n_qubits - 1 - wires[0], *_PLANES[name], column) for column, (name, wires, _) in enumerate(gates)]
    opening = 0 if circuit.stages[0].entanglers else len(circuit.stages[0].singles)
    first = [(*row, row[0] + 1) for row in sorted(rows[:opening], key=lambda row: row[0])]
    return np.array(first + [(*row, n_bits) for row in rows[opening:]], np.int32).reshape(-1, 7)


def _schedule(n_bits: int, widest: int) -> list[tuple[int, int, int, int]]:
    """List a layer's sweeps from the lowest bit up, as (width, lowest bit, first group, end group).

    Lower bits are finished block by block, at every scale, while a block is in some cache.
    """
    n_sweeps = math.ceil((n_bits - PHASED_BITS) / widest)
    edges = [PHASED_BITS + (n_bits - PHASED_BITS) * sweep // n_sweeps for sweep in range(n_sweeps + 1)]
    spans = [range(low, high) for low, high in pairwise([0, *edges])]

    def visits(n_spans: int, start: int) -> list[tuple[range, int, int]]:
        *lower, top = spans[:n_spans]
        stop = start + 2**top.stop
        if top.stop <= _BLOCK_BITS:
            return [(span, start, stop) for span in (*lower, top)]
        blocks = [visit for block in range(start, stop, 2**top.start) for visit in visits(n_spans - 1, block)]
        return [*blocks, (top, start, stop)]

    return [
        (len(span), span[0], first, min(first + LONGEST_SUM, stop >> len(span)))
        for span, start, stop in visits(len(spans), 0)
        for first in range(start >> len(span), stop >> len(span), LONGEST_SUM)
    ]


@kernel
def _fill(
    weights: ndarray,
    is_layer: ndarray,
    blocks: ndarray,
    sources: ndarray,
    signs: ndarray,
    entry: ndarray,
    places: ndarray,
    phases: ndarray,
    tangents: ndarray,
    flips: ndarray,
) -> None:
    """Build the tables. `before` is the diagonal ahead of a stage's RYs, and `after` that behind the previous ones."""
    before, after = np.empty(len(entry), np.complex128), np.empty(len(entry), np.complex128)
    n_qubits, layer = weights.shape[1], 0
    for stage in range(len(is_layer)):
        before[0] = after[0] = 1
        flip = 0
        for bit in range(tangents.shape[1]):
            wire, phi, theta, omega = n_qubits - 1 - bit, 0.0, 0.0, 0.0
            if wire >= 0 and is_layer[stage]:
                phi, theta = weights[layer, wire, 0] / 2, weights[layer, wire, 1]
            if wire >= 0 and is_layer[stage - 1]:  # stage −1 is the last, which is no layer
                omega = weights[layer - 1, wire, 2] / 2
            half_turns = np.rint(theta / math.pi)
            tangents[stage, bit] = math.tan((theta - half_turns * math.pi) / 2)
            tangent = np.float64(tangents[stage, bit])  # as rounded, so that the gate stays unitary
            quadrant = half_turns - 4 * np.floor(half_turns / 4)  # `%` is a slow call
            cos = (1 if quadrant < 2 else -1) / math.sqrt(1 + tangent * tangent)
            one = complex(cos * math.cos(phi), cos * math.sin(phi))
            if quadrant in (1, 3):
                flip |= 1 << bit
                _double(before, bit, -one, one.conjugate())
            else:
                _double(before, bit, one.conjugate(), one)
            one = complex(math.cos(omega), math.sin(omega))
            _double(after, bit, one.conjugate(), one)
        flips[stage], block = flip, blocks[stage]
        earlier = places[stage - 1] if stage else entry
        for i in range(len(entry)):
            source, sign = sources[block, np.uint64(i ^ flip)], signs[block, np.uint64(i ^ flip)]
            places[stage, i] = earlier[source]
            phase = before[i] * after[source]
            phases[stage, i, 0], phases[stage, i, 1] = sign * phase.real, sign * phase.imag
        layer += is_layer[stage]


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
    is_layer: ndarray,
    blocks: ndarray,
    sources: ndarray,
    tangents: ndarray,
    flips: ndarray,
    gradient: ndarray,
) -> None:
    """Apply the chain rule to `_fill`."""
    before, after = np.empty(sources.shape[1]), np.empty(sources.shape[1])
    n_qubits, layer = gradient.shape[1], 0
    for stage in range(len(is_layer)):
        block, flip = blocks[stage], flips[stage]
        for i in range(len(before)):
            total = 0.0
            for copy in range(len(phase_sums)):
                total += phase_sums[copy, stage, i]
            unflipped = np.uint64(i ^ flip)
            before[unflipped] = after[sources[block, unflipped]] = total
        scale = 0.5  # the kernel leaves out each cosine, on both the state and the cotangent
        for wire in range(n_qubits if is_layer[stage] else 0):
            total, bit = 0.0, n_qubits - 1 - wire
            for copy in range(len(turn_sums)):
                for lane in range(LANES):
                    total += turn_sums[copy, stage, bit, lane]
            gradient[layer, wire, 1] = scale * total
            scale /= 1 + np.float64(tangents[stage, bit]) ** 2
        for wire in range(n_qubits):  # idle wires stay 0, so the sums past the real amplitudes are 0 too
            if is_layer[stage]:
                gradient[layer, wire, 0] = scale * _halve(before, n_qubits - 1 - wire)
            if is_layer[stage - 1]:
                gradient[layer - 1, wire, 2] = scale * _halve(after, n_qubits - 1 - wire)
        layer += is_layer[stage]


@summing_kernel
def _halve(sums: ndarray, bit: int) -> float:
    """Sum a table's top bit out, and return its total where that bit is 1 less its total where it is 0."""
    upper, difference = sums[1 << bit :], 0.0
    for i in range(1 << bit):
        difference += upper[i] - sums[i]
        sums[i] += upper[i]
    return difference
