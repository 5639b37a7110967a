"""Kernels for one image at a time, whose vectors hold neighbouring amplitudes, so that a lone image fills every lane.

A state is flat, with the real parts first. Each gate is exp(θ G / 2) = cos + sin · G, where G = −iX, −iY or −iZ only
exchanges numbers and changes signs: (G state)[j] = ± state[j ^ flips], by the parity of j & signs. There is no plan, so
a step takes more passes than in `tiles`, whose names for the arrays these share.
"""

import math
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.cgutils import for_range_slice
from numpy import ndarray

from aeshield.quantum.circuit import Circuit
from aeshield.quantum.cpu.buffers import new_rows, new_tiles, read_rows, write_gradients
from aeshield.quantum.cpu.jit import Arrays, kernel, summing_kernel
from aeshield.quantum.cpu.simd import LANES, Pointer, Vector, accumulator, emitted, index, nth_vector
from aeshield.quantum.cpu.vector_loops import LONGEST_SUM


def steps_of(circuit: Circuit, blocks: ndarray) -> ndarray:
    """List the gates as (flips, signs, G's first sign, angle's number), and entanglers as (0, 0, 0, their block).

    The weights are numbered first, and then the uploads. `blocks` has each stage's row in the tables of entanglers.
    """
    n_qubits, part = circuit.n_qubits, 2**circuit.n_qubits
    weights, uploads = count(), count(3 * n_qubits * circuit.n_layers)

    def step(name: str, wire: int, number: int) -> tuple[int, ...]:
        bit = part >> (wire + 1)
        return *{"RX": (part | bit, part, 1), "RY": (bit, bit, -1), "RZ": (part, part | bit, 1)}[name], number

    steps: list[tuple[int, ...]] = []
    for stage, block in zip(circuit.stages, blocks, strict=True):
        steps += [(0, 0, 0, block)] if stage.entanglers else []
        steps += [step(name, wire, next(uploads)) for name, (wire,), _ in stage.singles]
        for wire in range(n_qubits if stage.is_layer else 0):
            steps += [step(name, wire, next(weights)) for name in ("RZ", "RY", "RZ")]
    return np.array([each for each in steps if not (each[0] and each[3] in circuit.idle)], np.int64).reshape(-1, 4)


@kernel
def forward(
    inputs: ndarray, angles: ndarray, observables: ndarray, finals: ndarray, means: ndarray, tables: Arrays
) -> None:
    """Write `finals` and `means`. `angles` (batch, numbers) hold the weights too."""
    (steps, sources, signs), size = tables, finals.shape[2]
    states, rows, turn = new_tiles(2 * size, 2), new_rows(inputs, 1), np.empty(2 * LANES + 1, np.float32)
    for image in range(len(inputs)):
        read_rows(inputs, image, 1, rows, True)
        state, spare = states[0], states[1]
        for j in range(2 * size):
            part, i = int(j >= size), j & (size - 1)
            state[j] = rows[0, part, i] if part < rows.shape[1] and i < rows.shape[2] else 0
        for step in range(len(steps)):
            flips, parity, sign, number = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
            if flips:
                half = angles[image, number] / 2
                _set_turn(turn, math.cos(half), sign * math.sin(half), parity)
                _rotate_flipped((state, spare, 2 * size, flips, parity, turn))
            else:
                for i in range(size):
                    source = sources[number, i]
                    spare[i], spare[size + i] = (
                        signs[number, i] * state[source],
                        signs[number, i] * state[size + source],
                    )
            state, spare = spare, state
        for i in range(size):
            finals[image, 0, i], finals[image, 1, i] = state[i], state[size + i]
        _measure(state, observables, means[image])


@kernel
def backward(
    inputs: ndarray,
    angles: ndarray,
    observables: ndarray,
    finals: ndarray,
    cotangents: ndarray,
    of_inputs: ndarray,
    of_angles: ndarray,
    first_wanted: int,
    tables: Arrays,
) -> None:
    """Undo the circuit. Write the gradients of the inputs, and of the angles from number `first_wanted` on."""
    (steps, sources, signs), size = tables, finals.shape[2]
    states, rows, turn = new_tiles(2 * size, 3), new_rows(inputs, 1), np.empty(2 * LANES + 1, np.float32)
    lanes, needs_state = np.empty(LANES, np.float32), first_wanted < angles.shape[1]
    for image in range(len(finals)):
        state, cotangent, spare = states[0], states[1], states[2]
        for i in range(size):
            factor = np.float32(0)
            for output in range(observables.shape[1]):
                factor += observables[i, output] * cotangents[image, output]
            state[i], state[size + i] = finals[image, 0, i], finals[image, 1, i]
            cotangent[i], cotangent[size + i] = 2 * factor * state[i], 2 * factor * state[size + i]
        for step in range(len(steps) - 1, -1, -1):
            flips, parity, sign, number = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
            if flips and number >= first_wanted:
                _set_turn(turn, 0.0, sign / 2, parity)
                total = 0.0
                for start in range(0, 2 * size, LONGEST_SUM * LANES):
                    stop = min(start + LONGEST_SUM * LANES, 2 * size)
                    _cross_flipped((state, cotangent, start, stop, flips, parity, turn, lanes))
                    for lane in range(LANES):
                        total += lanes[lane]
                of_angles[image, number] = total
            if flips:
                half = angles[image, number] / 2
                _set_turn(turn, math.cos(half), -sign * math.sin(half), parity)
            for _ in range(1 + needs_state):  # the cotangent, and then the state in its place
                if flips:
                    _rotate_flipped((cotangent, spare, 2 * size, flips, parity, turn))
                else:
                    for i in range(size):
                        source, sign = sources[number, i], signs[number, i]
                        spare[source], spare[size + source] = sign * cotangent[i], sign * cotangent[size + i]
                cotangent, spare = spare, cotangent
                if needs_state:
                    state, cotangent = cotangent, state
        if len(of_inputs):
            for part in range(rows.shape[1]):
                for i in range(rows.shape[2]):
                    rows[0, part, i] = cotangent[part * size + i]
            write_gradients(inputs, image, 1, rows, of_inputs, True)


@kernel
def _set_turn(turn: ndarray, cos: float, sin: float, parity: int) -> None:
    """Write each lane's signed sine where the higher bits' parity is even, then where it is odd, and the cosine."""
    for lane in range(LANES):
        turn[lane] = -sin if lane & parity else sin  # `parity` has at most one bit among the lanes'
        turn[LANES + lane] = -turn[lane]
    turn[2 * LANES] = cos


@summing_kernel
def _measure(state: ndarray, observables: ndarray, means: ndarray) -> None:
    size = len(observables)
    totals = np.zeros(len(means))
    for i in range(size):
        chance = state[i] * state[i] + state[size + i] * state[size + i]
        for output in range(len(means)):
            totals[output] += observables[i, output] * chance
    for output in range(len(means)):
        means[output] = totals[output]


@emitted
def _rotate_flipped(
    builder: ir.IRBuilder, state: Pointer, result: Pointer, length: Any, flips: Any, parity: Any, turn: Pointer
) -> None:
    """Apply cos + sin · G to the flat state of a single image."""
    cos = (turn + 2 * LANES).broadcast()

    def visit(j: Any, flipped: Vector) -> None:
        (result + j).store(cos * (state + j).load() + flipped)

    _for_each_flipped(state, index(0), length, flips, parity, turn, visit)


@emitted
def _cross_flipped(
    builder: ir.IRBuilder,
    state: Pointer,
    cotangent: Pointer,
    start: Any,
    stop: Any,
    flips: Any,
    parity: Any,
    turn: Pointer,
    sums: Pointer,
) -> None:
    """Write each lane's part of cotangent · sin · G state, from `start` to `stop`."""
    total = accumulator(builder)

    def visit(j: Any, flipped: Vector) -> None:
        total.accumulate((cotangent + j).load() * flipped)

    _for_each_flipped(state, start, stop, flips, parity, turn, visit)
    sums.store(total.load())


def _for_each_flipped(
    state: Pointer, start: Any, stop: Any, flips: Any, parity: Any, turn: Pointer, visit: Callable[[Any, Vector], None]
) -> None:
    """Visit each vector of sin · G state, with its place. A flip among the lanes is a shuffle, and has its own loop."""
    builder = state.builder
    among_lanes, among_vectors = builder.and_(flips, index(LANES - 1)), builder.and_(flips, index(-LANES))
    for flip in (0, *(1 << bit for bit in range(LANES.bit_length() - 1))):
        is_this = builder.icmp_signed("==", among_lanes, index(flip))
        with builder.if_then(is_this), for_range_slice(builder, start, stop, index(LANES)) as (j, _):
            partner = (state + builder.xor(j, among_vectors)).load()
            sines = nth_vector(turn, builder.and_(builder.ctpop(builder.and_(j, parity)), index(1))).load()
            visit(j, sines * partner.shuffle(partner, [lane ^ flip for lane in range(LANES)]))
