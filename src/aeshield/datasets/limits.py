"""The largest images and datasets that are loaded. Readers check them on headers, before they decode anything."""

import math
from collections.abc import Sequence

MAX_IMAGE_PIXELS = 4096 * 4096  # height × width of an image in a dataset
MAX_PICTURE_PIXELS = 80_000_000  # of a picture file, before it is resized
MAX_IMAGES = 20_000_000
MAX_VALUES = 2**31  # images × channels × height × width

_BYTES_A_VALUE = 4
_BYTES_A_LABEL = 8


def check_dataset(count: int, shape: Sequence[int], source: object) -> None:
    """Refuse `count` images of `shape`, which is (channels, height, width) or as an array stores it, if too large."""
    values = math.prod(shape)
    memory = _memory(count * (values * _BYTES_A_VALUE + _BYTES_A_LABEL))
    job = f"{source}: {count:,} images of {'×'.join(map(str, shape))} would need {memory} of memory"
    if math.prod(sorted(shape)[-2:]) > MAX_IMAGE_PIXELS:
        raise ValueError(f"{job}, and the limit is {MAX_IMAGE_PIXELS:,} pixels an image. Use a smaller size.")
    if count > MAX_IMAGES or count * values > MAX_VALUES:
        limit = f"{MAX_IMAGES:,} images and {MAX_VALUES:,} values ({_memory(MAX_VALUES * _BYTES_A_VALUE)})"
        raise ValueError(f"{job}, and the limit is {limit}. Use fewer images or a smaller size.")


def check_picture(pixels: int, source: object) -> None:
    """Refuse to decode a picture file of so many pixels."""
    if pixels > MAX_PICTURE_PIXELS:
        raise ValueError(
            f"{source}: its {pixels:,} pixels would need {_memory(3 * pixels * _BYTES_A_VALUE)} of memory in colour, "
            f"and the limit is {MAX_PICTURE_PIXELS:,} pixels a file. Shrink the picture."
        )


def check_bytes(size: int, source: object) -> None:
    """Refuse an array that unpacks to more than the largest dataset takes in float64."""
    if size > 8 * MAX_VALUES:
        raise ValueError(f"{source} would need {_memory(size)} of memory, and the limit is {_memory(8 * MAX_VALUES)}.")


def _memory(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
