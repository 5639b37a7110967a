"""Map raw values to [0, 1] by bounds that are stated or beyond doubt. Nothing is clipped to fit."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

Bounds = Sequence[Any]  # (low, high), each a number, or one number for each feature


def checked_bounds(bounds: Bounds, n_features: int) -> list[Any]:
    """Return stated bounds as JSON values."""
    try:
        low, high = (np.asarray(side, dtype=float) for side in bounds)
        fits = all(side.shape in ((), (n_features,)) and np.isfinite(side).all() for side in (low, high))
    except (TypeError, ValueError):
        fits = False
    if not fits or (low > high).any() or (low == high).all():
        each = f", or a list of {n_features} with one for each feature" if n_features > 1 else ""
        raise ValueError(f"bounds must be (low, high) with low below high, each a number{each}. Got {bounds}.")
    return [low.tolist(), high.tolist()]


def evident_bounds(arrays: Sequence[np.ndarray], *, pixels: bool) -> list[Any]:
    """Tell the bounds from the values, which may be `pixels`, or say that they must be stated."""
    low, high = float(np.min([array.min() for array in arrays])), float(np.max([array.max() for array in arrays]))
    if not np.isfinite([low, high]).all():
        raise ValueError("The data hold NaN or infinite values. Fill them in, or remove those images.")
    dtypes = {array.dtype.str[1:] for array in arrays}
    found = f"The values run from {low:g} to {high:g}"
    if low >= 0 and high <= 1:
        return [0.0, 1.0]
    if pixels and low >= 0 and all(array.dtype.kind != "f" or _is_whole(array) for array in arrays):
        white = 65535 if dtypes == {"u2"} and high > 255 else 255
        typed = dtypes == {"u1"} or white == 65535
        if high <= white and (typed or high >= 128):
            if high < (white / 4 if typed else white):
                warnings.warn(f"{found}, and are read as pixels of 0 to {white}. State `bounds` if not.", stacklevel=2)
            return [0.0, float(white)]
    raise ValueError(
        f"{found}, so their range is not evident. State the lowest and highest that a value can be, such as "
        f"bounds=({low:g}, {high:g}), or a list of lows and a list of highs with one for each feature."
    )


def scaled(values: np.ndarray, bounds: Bounds, features: Sequence[str] | None = None) -> np.ndarray:
    """Map values (count, features) to float32 in [0, 1]. A feature whose bounds are equal becomes 0."""
    # Rounded as the values were, so that float32's 7.9 is not above a bound of 7.9.
    dtype = values.dtype if values.dtype.kind == "f" else np.dtype(float)
    low, high = (np.asarray(side, dtype).astype(float) for side in bounds)
    if not ((values.min(0) >= low) & (values.max(0) <= high)).all():
        row, column = np.argwhere(~((values >= low) & (values <= high)))[0]
        lowest, highest = (np.broadcast_to(side, values.shape[1])[column] for side in (low, high))
        name = repr(features[column]) if features else f"Value {column} of an image"
        raise ValueError(
            f"{name} is {float(values[row, column]):.10g}, outside its bounds ({lowest:.10g}, {highest:.10g}). "
            "Correct the data, or load them with wider `bounds`."
        )
    shifted = values - low
    shifted /= np.where(high > low, high - low, 1)
    return shifted.astype(np.float32)


def _is_whole(array: np.ndarray) -> bool:
    return all((chunk == chunk.round()).all() for chunk in np.array_split(array, 1 + array.size // 2**20))
