"""Run a plan on a batch, a tile of 16 states at a time. Checks and allocation are the caller's.

Batches are contiguous float32 (size, parts, width), with a width that is a multiple of 16.
"""

from numpy import ndarray

from aeshield.quantum.jit import kernel
from aeshield.quantum.simd import LANES
from aeshield.quantum.sweeps import apply_layer, pack, undo_layer, unpack


@kernel
def forward(
    inputs: ndarray,
    outputs: ndarray,
    tile: ndarray,
    entry: ndarray,
    places: ndarray,
    phases: ndarray,
    tangents: ndarray,
    sweeps: ndarray,
    last_sweeps: ndarray,
) -> None:
    """Write the final state of each input to `outputs`."""
    last, n_bits = len(places) - 1, tangents.shape[1]
    for first in range(0, len(inputs), LANES):
        if LANES * inputs.shape[1] * inputs.shape[2] < len(tile):
            for position in range(len(tile)):
                tile[position] = 0
        pack((tile, entry, inputs, first, *inputs.shape))
        for layer in range(last + 1):
            schedule = sweeps if layer < last else last_sweeps
            apply_layer((tile, layer, n_bits, places, phases, tangents, schedule, len(schedule)))
        unpack((tile, places[last], outputs, first, *outputs.shape))


@kernel
def backward(
    outputs: ndarray,
    output_cotangents: ndarray,
    input_cotangents: ndarray,
    tile: ndarray,
    cotile: ndarray,
    entry: ndarray,
    places: ndarray,
    phases: ndarray,
    tangents: ndarray,
    sweeps: ndarray,
    last_sweeps: ndarray,
    phase_sums: ndarray,
    turn_sums: ndarray,
) -> None:
    """Undo the circuit on its outputs and their cotangents, so that no state in between is ever kept."""
    last, n_bits = len(places) - 1, tangents.shape[1]
    for first in range(0, len(outputs), LANES):
        pack((tile, places[last], outputs, first, *outputs.shape))
        pack((cotile, places[last], output_cotangents, first, *outputs.shape))
        for layer in range(last, -1, -1):
            schedule = sweeps if layer < last else last_sweeps
            undo_layer(
                (tile, cotile, layer, n_bits, places, phases, tangents, schedule, len(schedule), phase_sums, turn_sums)
            )
        unpack((cotile, entry, input_cotangents, first, *input_cotangents.shape))
