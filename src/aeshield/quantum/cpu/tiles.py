"""Run a plan on one thread's share of a batch, a tile at a time. Checks, and room for results, are the caller's.

Arrays are contiguous float32, and an empty one is not wanted. `inputs` are (batch, parts, width), `finals`
(batch, 2, amplitudes), and `turns` the cosines and the sines (batch, uploads) of half of each angle. With `observables`
(amplitudes, outputs), the inputs are normalised first, and the result is their `means` (batch, outputs).
"""

import numpy as np
from numpy import ndarray

from aeshield.quantum.cpu.buffers import new_rows, new_tiles, read_rows, write_gradients
from aeshield.quantum.cpu.jit import Arrays, inlined, kernel
from aeshield.quantum.cpu.simd import LANES
from aeshield.quantum.cpu.vector_loops import (
    apply_layer,
    apply_upload,
    measure,
    pack,
    unapply_layer,
    undo_layer,
    undo_upload,
    unmeasure,
    unpack,
)

_UPLOADS, _FORWARD, _BACKWARD, _LEARNING = range(4)  # a stage's `spans`
_COLUMN, _REACH = 5, 6  # of a row of `uploads`


@kernel
def run(
    thread: int,
    threads: int,
    batch: int,
    inputs: ndarray,
    turns: Arrays,
    observables: ndarray,
    finals: ndarray,
    means: ndarray,
    cotangents: ndarray,
    of_inputs: ndarray,
    of_angles: ndarray,
    sums: Arrays,
    tables: Arrays,
    stages: Arrays,
) -> None:
    """Go forwards, and write `finals`, `means` or both; or, given the result's flat `cotangents`, go backwards.

    Backwards starts from `finals`, writes the gradients `of_inputs` and `of_angles`, and adds to this thread's `sums`,
    which give the weights' gradient.
    """
    # Whole tiles go to each thread. The deal is fixed, so that sums are the same on every run.
    n_tiles = -(-batch // LANES)
    start, stop = LANES * (n_tiles * thread // threads), min(LANES * (n_tiles * (thread + 1) // threads), batch)
    entry, ends, size = tables[0], tables[1][-1], len(tables[0])
    n_outputs, n_uploads, input_bits = observables.shape[1], turns[0].shape[1], _bits_for(inputs.shape[2])
    goes_back = len(cotangents) > 0
    tiles = new_tiles(2 * LANES * size, 1 + goes_back)
    cotile, tile = tiles[0], tiles[-1]
    rows, of_rows = new_rows(inputs, 0 if goes_back else stop - start), new_rows(of_inputs, stop - start)
    lanes = np.zeros((3 * n_uploads + n_outputs, LANES), np.float32)
    lane_turns, of_turns = lanes[: 2 * n_uploads], lanes[2 * n_uploads : 3 * n_uploads]
    lane_means = lanes[3 * n_uploads :]  # or, backwards, their cotangents
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        _to_lanes(turns[0], first, count, lane_turns, 0, 2)
        _to_lanes(turns[1], first, count, lane_turns, 1, 2)
        if not goes_back:
            if rows.shape[1] * rows.shape[2] < 2 * size:
                for position in range(2 * LANES * size):
                    tile[position] = 0
            read_rows(inputs, first, count, rows, n_outputs > 0)
            pack((tile, entry, rows, 0, count, rows.shape[1], rows.shape[2]))
            _apply_stages(tile, lane_turns, input_bits, tables, stages)
            if len(finals):
                unpack((tile, ends, finals, first, stop, 2, size))
            if n_outputs:
                measure((tile, ends, size, observables, n_outputs, lane_means))
                _from_lanes(lane_means, 1.0, means, first, count)
            continue

        if len(finals):
            pack((tile, ends, finals, first, stop, 2, size))
        if n_outputs:
            _to_lanes(cotangents, first, count, lane_means, 0, 1)
            unmeasure((tile, cotile, ends, size, observables, n_outputs, lane_means))
        else:
            pack((cotile, ends, cotangents, first, stop, 2, size))
        _undo_stages(tiles, lane_turns, input_bits, tables, stages, of_turns, sums, thread)
        if len(of_angles):
            _from_lanes(of_turns, 0.5, of_angles, first, count)
        if len(of_inputs):
            unpack((cotile, entry, of_rows, 0, count, of_rows.shape[1], of_rows.shape[2]))
            write_gradients(inputs, first, count, of_rows, of_inputs, n_outputs > 0)


@inlined
def _apply_stages(tile: ndarray, turns: ndarray, input_bits: int, tables: Arrays, stages: Arrays) -> None:
    _, places, phases, tangents = tables
    spans, uploads, sweeps = stages
    for stage in range(len(places)):
        schedule = sweeps[spans[stage, _FORWARD, 0] : spans[stage, _FORWARD, 1]]
        apply_layer((tile, stage, tangents.shape[1], places, phases, tangents, schedule, len(schedule)))
        for upload in range(spans[stage, _UPLOADS, 0], spans[stage, _UPLOADS, 1]):
            reach, column = max(uploads[upload, _REACH], input_bits), uploads[upload, _COLUMN]
            apply_upload((tile, reach, places[stage], uploads[upload], turns[2 * column]))


@inlined
def _undo_stages(
    tiles: ndarray,
    turns: ndarray,
    input_bits: int,
    tables: Arrays,
    stages: Arrays,
    of_turns: ndarray,
    sums: Arrays,
    thread: int,
) -> None:
    """Take a cotangent and its state back. Only the weights' gradient and the angles' need the state."""
    _, places, phases, tangents = tables
    spans, uploads, sweeps = stages
    phase_sums, turn_sums = sums
    cotile, tile, way = tiles[0], tiles[1], _LEARNING if len(phase_sums) else _BACKWARD
    for stage in range(len(places) - 1, -1, -1):
        for upload in range(spans[stage, _UPLOADS, 1] - 1, spans[stage, _UPLOADS, 0] - 1, -1):
            reach, column = max(uploads[upload, _REACH], input_bits), uploads[upload, _COLUMN]
            undo_upload((tile, cotile, reach, places[stage], uploads[upload], turns[2 * column], of_turns[column]))
        schedule = sweeps[spans[stage, way, 0] : spans[stage, way, 1]]
        layer = stage, tangents.shape[1], places, phases, tangents, schedule, len(schedule)
        if len(phase_sums):
            undo_layer((tile, cotile, *layer, phase_sums[thread], turn_sums[thread]))
        else:
            for number in range(2 if len(uploads) else 1):
                unapply_layer((tiles[number], *layer))


@kernel
def _to_lanes(batch: ndarray, first: int, count: int, lanes: ndarray, offset: int, step: int) -> None:
    """Copy `count` rows of (batch, columns) into the lanes of every `step`-th vector."""
    for column in range(batch.shape[1]):
        for lane in range(count):
            lanes[offset + step * column, lane] = batch[first + lane, column]


@kernel
def _from_lanes(lanes: ndarray, factor: float, batch: ndarray, first: int, count: int) -> None:
    for column in range(batch.shape[1]):
        for lane in range(count):
            batch[first + lane, column] = factor * lanes[column, lane]


@kernel
def _bits_for(width: int) -> int:
    bits = 0
    while 1 << bits < width:
        bits += 1
    return bits
