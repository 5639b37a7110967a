"""Run a plan on rows `start` to `stop` of a batch, a tile at a time. Checks, and room for results, are the caller's.

Arrays are contiguous float32, and an empty one is not wanted. `inputs` are (batch, parts, width), `finals`
(batch, 2, amplitudes), and `turns` the cosines and the sines (batch, uploads) of half of each angle. With `observables`
(amplitudes, outputs), the inputs are normalised first, and the result is their `means` (batch, outputs).
"""

import numpy as np
from numpy import ndarray

from aeshield.quantum.jit import kernel
from aeshield.quantum.rows import new_rows, new_tiles, read_rows, write_gradients
from aeshield.quantum.simd import LANES
from aeshield.quantum.sweeps import (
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

Arrays = tuple[ndarray, ...]

_COLUMN, _REACH = 5, 6  # of a row of `uploads`


@kernel
def forward(
    start: int,
    stop: int,
    inputs: ndarray,
    turns: Arrays,
    observables: ndarray,
    finals: ndarray,
    means: ndarray,
    tables: Arrays,
    stages: Arrays,
    sweeps: ndarray,
) -> None:
    """Write `finals`, `means` or both."""
    entry, places, phases, tangents = tables
    is_layer, first_uploads, uploads, phase_sweeps = stages
    last, n_bits, n_outputs = len(places) - 1, tangents.shape[1], observables.shape[1]
    tile, rows, input_bits = (
        new_tiles(2 * LANES * len(entry), 1)[0],
        new_rows(inputs, stop - start),
        _bits_for(inputs.shape[2]),
    )
    lane_turns, lane_means = _new_lanes(2 * len(uploads)), _new_lanes(n_outputs)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        if rows.shape[1] * rows.shape[2] < 2 * len(entry):
            for position in range(2 * LANES * len(entry)):
                tile[position] = 0
        read_rows(inputs, first, count, rows, n_outputs > 0)
        pack((tile, entry, rows, 0, count, rows.shape[1], rows.shape[2]))
        _to_lanes(turns[0], first, count, lane_turns, 0, 2)
        _to_lanes(turns[1], first, count, lane_turns, 1, 2)
        for stage in range(last + 1):
            schedule = sweeps if is_layer[stage] else phase_sweeps
            apply_layer((tile, stage, n_bits, places, phases, tangents, schedule, len(schedule)))
            for upload in range(first_uploads[stage], first_uploads[stage + 1]):
                reach, column = max(uploads[upload, _REACH], input_bits), uploads[upload, _COLUMN]
                apply_upload((tile, reach, places[stage], uploads[upload], lane_turns[2 * column]))
        if len(finals):
            unpack((tile, places[last], finals, first, stop, 2, len(entry)))
        if n_outputs:
            measure((tile, places[last], len(entry), observables, n_outputs, lane_means))
            _from_lanes(lane_means, 1.0, means, first, count)


@kernel
def backward(
    start: int,
    stop: int,
    inputs: ndarray,
    turns: Arrays,
    observables: ndarray,
    finals: ndarray,
    cotangents: ndarray,
    of_inputs: ndarray,
    of_angles: ndarray,
    sums: Arrays,
    tables: Arrays,
    stages: Arrays,
    sweeps: ndarray,
) -> None:
    """Take the result's flat `cotangents` (batch, numbers) back. The circuit is undone, so no state in between is kept.

    Only the weights' gradient, which is added to `sums`, and the angles' need the state beside its cotangent.
    """
    entry, places, phases, tangents = tables
    is_layer, first_uploads, uploads, phase_sweeps = stages
    phase_sums, turn_sums = sums
    last, n_bits, n_outputs = len(places) - 1, tangents.shape[1], observables.shape[1]
    tiles, rows = new_tiles(2 * LANES * len(entry), 2), new_rows(of_inputs, min(stop - start, len(of_inputs)))
    cotile, tile, input_bits = tiles[0], tiles[1], _bits_for(of_inputs.shape[2])
    lane_turns, of_turns, of_means = _new_lanes(2 * len(uploads)), _new_lanes(len(uploads)), _new_lanes(n_outputs)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        if len(finals):
            pack((tile, places[last], finals, first, stop, 2, len(entry)))
        if n_outputs:
            _to_lanes(cotangents, first, count, of_means, 0, 1)
            unmeasure((tile, cotile, places[last], len(entry), observables, n_outputs, of_means))
        else:
            pack((cotile, places[last], cotangents, first, stop, 2, len(entry)))
        _to_lanes(turns[0], first, count, lane_turns, 0, 2)
        _to_lanes(turns[1], first, count, lane_turns, 1, 2)
        for stage in range(last, -1, -1):
            for upload in range(first_uploads[stage + 1] - 1, first_uploads[stage] - 1, -1):
                reach, column = max(uploads[upload, _REACH], input_bits), uploads[upload, _COLUMN]
                turn, of_turn = lane_turns[2 * column], of_turns[column]
                undo_upload((tile, cotile, reach, places[stage], uploads[upload], turn, of_turn))
            schedule = sweeps if is_layer[stage] else phase_sweeps
            layer = stage, n_bits, places, phases, tangents, schedule, len(schedule)
            if len(phase_sums):
                undo_layer((tile, cotile, *layer, phase_sums, turn_sums))
            else:
                for number in range(2 if len(uploads) else 1):
                    unapply_layer((tiles[number], *layer))
        if len(of_angles):
            _from_lanes(of_turns, 0.5, of_angles, first, count)
        if len(of_inputs):
            unpack((cotile, entry, rows, 0, count, rows.shape[1], rows.shape[2]))
            write_gradients(inputs, first, count, rows, of_inputs, n_outputs > 0)


@kernel
def _new_lanes(count: int) -> ndarray:
    return np.zeros((count, LANES), np.float32)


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
