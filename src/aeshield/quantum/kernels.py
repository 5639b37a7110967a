"""Run a plan on a batch, a tile of 16 states at a time. Checks and allocation are the caller's.

Batches are contiguous float32 (size, parts, width), with a width that is a multiple of 16. `turns` are
(tiles, uploads, 2, 16): the cosines and sines of half of each image's angles.
"""

from numpy import ndarray

from aeshield.quantum.jit import kernel
from aeshield.quantum.simd import LANES
from aeshield.quantum.sweeps import apply_layer, apply_upload, pack, undo_layer, undo_upload, unpack


@kernel
def forward(
    inputs: ndarray,
    outputs: ndarray,
    turns: ndarray,
    tile: ndarray,
    entry: ndarray,
    places: ndarray,
    phases: ndarray,
    tangents: ndarray,
    sweeps: ndarray,
    phase_sweeps: ndarray,
    is_layer: ndarray,
    first_uploads: ndarray,
    uploads: ndarray,
) -> None:
    """Write the final state of each input to `outputs`."""
    last, n_bits = len(places) - 1, tangents.shape[1]
    for first in range(0, len(inputs), LANES):
        if LANES * inputs.shape[1] * inputs.shape[2] < len(tile):
            for position in range(len(tile)):
                tile[position] = 0
        pack((tile, entry, inputs, first, *inputs.shape))
        for stage in range(last + 1):
            schedule = sweeps if is_layer[stage] else phase_sweeps
            apply_layer((tile, stage, n_bits, places, phases, tangents, schedule, len(schedule)))
            for upload in range(first_uploads[stage], first_uploads[stage + 1]):
                apply_upload((tile, n_bits, places[stage], uploads[upload], turns[first // LANES, upload]))
        unpack((tile, places[last], outputs, first, *outputs.shape))


@kernel
def backward(
    outputs: ndarray,
    output_cotangents: ndarray,
    input_cotangents: ndarray,
    turns: ndarray,
    turn_gradients: ndarray,
    tile: ndarray,
    cotile: ndarray,
    entry: ndarray,
    places: ndarray,
    phases: ndarray,
    tangents: ndarray,
    sweeps: ndarray,
    phase_sweeps: ndarray,
    is_layer: ndarray,
    first_uploads: ndarray,
    uploads: ndarray,
    phase_sums: ndarray,
    turn_sums: ndarray,
) -> None:
    """Undo the circuit on its outputs and their cotangents, so that no state in between is ever kept."""
    last, n_bits = len(places) - 1, tangents.shape[1]
    for first in range(0, len(outputs), LANES):
        pack((tile, places[last], outputs, first, *outputs.shape))
        pack((cotile, places[last], output_cotangents, first, *outputs.shape))
        for stage in range(last, -1, -1):
            for upload in range(first_uploads[stage + 1] - 1, first_uploads[stage] - 1, -1):
                turn, gradient = turns[first // LANES, upload], turn_gradients[first // LANES, upload]
                undo_upload((tile, cotile, n_bits, places[stage], uploads[upload], turn, gradient))
            schedule = sweeps if is_layer[stage] else phase_sweeps
            undo_layer(
                (tile, cotile, stage, n_bits, places, phases, tangents, schedule, len(schedule), phase_sums, turn_sums)
            )
        unpack((cotile, entry, input_cotangents, first, *input_cotangents.shape))
