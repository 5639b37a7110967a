"""The one way from a raw picture or row to a dataset's image, for training and for every later input."""

import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aeshield.core.model import Shape
from aeshield.datasets.limits import check_dataset
from aeshield.datasets.pictures import picture_shape, read_picture
from aeshield.datasets.store import resized, to_8_bits

_LUMA = (0.299, 0.587, 0.114)
_PIXEL_NAME = re.compile(r"(pixel|pix|px)[\W_]*\d.*|\d+x\d+", re.IGNORECASE)
_CHUNK_VALUES = 2**18
Bounds = Sequence[Any]  # (low, high), each a number, or one number for each feature


@dataclass(frozen=True)
class Preprocessing:
    """How raw inputs become images of `shape`. `Dataset.preprocessing` is this, as a dict."""

    shape: Shape
    bounds: Bounds | None = None  # None: black and white at each picture's own depth
    raw_shape: Shape | None = None  # (channels, height, width) of a row or array before resizing. None: pictures
    channels_last: bool = False  # a row or array holds them as (height, width, channels)
    background: float | None = None
    features: Sequence[str] | None = None
    label: str | int | None = None
    names: Sequence[str] | None = None  # of raw labels 0, 1 …

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Preprocessing":
        if "shape" not in saved or not saved.keys() <= {field.name for field in fields(cls)}:
            raise ValueError(f"This aeshield cannot apply a preprocessing with the keys {sorted(saved)}. Upgrade it.")
        shapes = {key: tuple(saved[key]) for key in ("shape", "raw_shape") if saved.get(key)}
        return cls(**{**saved, **shapes})

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def images(self, values: np.ndarray | list[Path], rows: Sequence[int] | np.ndarray) -> Tensor:
        """Turn these rows of the values into images (rows, *shape) in [0, 1]."""
        images = torch.empty(len(rows), *self.shape)
        if isinstance(values, list):
            for image, row in zip(images, rows, strict=True):
                image[:] = self._picture(values[row])
            return images
        step = max(1, _CHUNK_VALUES // max(values[0].size, math.prod(self.shape)))
        for start in range(0, len(rows), step):
            images[start : start + step] = self._rows(values[rows[start : start + step]])
        return images

    def _picture(self, path: Path) -> Tensor:
        pixels, white = read_picture(path, self.background)
        try:
            planes = [scaled(plane.reshape(-1, 1), self.bounds or (0, white)) for plane in pixels]
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        return _fitted(torch.from_numpy(np.stack(planes)).view(1, *pixels.shape), self.shape)[0]

    def _rows(self, values: np.ndarray) -> Tensor:
        channels, height, width = self.raw_shape or self.shape
        flat = torch.from_numpy(scaled(values.reshape(len(values), -1), self.bounds or (0, 1), self.features))
        if self.channels_last:
            return _fitted(flat.reshape(-1, height, width, channels).permute(0, 3, 1, 2), self.shape)
        return _fitted(flat.reshape(-1, channels, height, width), self.shape)


def for_pictures(
    files: Sequence[Path], *, shape: Sequence[int] | None, size: Sequence[int] | None, bounds: Bounds | None
) -> Preprocessing:
    """Choose the shape of a dataset of pictures from their headers. It has three channels if any picture may."""
    found = {picture_shape(file): file for file in files}
    channels = max(channels for channels, _, _ in found)
    if shape:
        channels, height, width = _layout(shape)[0]
    elif size:
        height, width = size
    else:
        check_dataset(len(files), max(found, key=math.prod), files[0].parent.parent)
        sizes = {(height, width): file for (_, height, width), file in found.items()}
        if len(sizes) > 1:
            examples = " and ".join(f"{file} is {h} high by {w}" for (h, w), file in list(sizes.items())[:2])
            raise ValueError(f"The pictures differ in size: {examples}. Give the `size` to resize them to.")
        [(height, width)] = sizes
    height, width = size or (height, width)
    return Preprocessing((channels, height, width), None if bounds is None else checked_bounds(bounds, 1))


def for_arrays(
    arrays: Sequence[np.ndarray],
    *,
    shape: Sequence[int] | None,
    size: Sequence[int] | None,
    bounds: Bounds | None,
    features: Sequence[str] | None,
) -> Preprocessing:
    """Choose the bounds and the shape of arrays (count, …). Flat rows are features, unless evidently pixels."""
    stored = arrays[0].shape[1:]
    count, side = math.prod(stored), math.isqrt(math.prod(stored))
    is_square = side >= 4 and side**2 == count
    is_named = bool(features) and all(map(_PIXEL_NAME.fullmatch, features or ()))
    if bounds is None:
        is_image = len(stored) > 1 or is_square or is_named or bool(shape) or arrays[0].dtype == np.uint8
        bounds = evident_bounds(arrays, pixels=is_image)
        is_named = is_named or bounds[1] > 1
    if len(stored) == 1 and not shape:
        shape = (side, side) if is_square and is_named else (1, 1, count)
    raw_shape, channels_last = _layout(shape or stored)
    channels, height, width = raw_shape
    if len(stored) == 3 and shape and stored in (raw_shape, (height, width, channels)):
        channels_last = stored != raw_shape
    elif math.prod(raw_shape) != count or (shape and stored[1:] and stored not in (raw_shape, raw_shape[1:])):
        raise ValueError(f"shape={shape} does not fit images that are stored as {stored}. To resize, give `size`.")
    elif not shape and len(stored) == 3 and (channels not in (1, 3) or stored[0] == stored[2] == 3):
        raise ValueError(f"Which axis of {stored} holds the channels? Give shape=(channels, height, width).")
    if size and raw_shape[:2] == (1, 1):
        raise ValueError(f"Rows of {count} features cannot be resized. If they are images, give their `shape`.")
    height, width = size or (height, width)
    return Preprocessing(
        (channels, height, width), checked_bounds(bounds, count), raw_shape, channels_last, features=features
    )


def for_model(
    values: Sequence[Any], image_shape: Shape, saved: Preprocessing | None, bounds: Bounds | None = None
) -> Preprocessing:
    """Adapt a model's preprocessing to new arrays or lists of pictures, which need not be in its dataset's format."""
    saved = saved or Preprocessing(image_shape)
    if isinstance(values[0], list):
        if saved.shape[:2] == (1, 1):
            raise ValueError(f"The model takes rows of {saved.shape[2]} features, not pictures. Give a CSV file.")
        # Bounds of a table, such as 0 to 16, say nothing of a picture's white.
        kept = None if saved.raw_shape else saved.bounds
        return replace(saved, bounds=kept if bounds is None else checked_bounds(bounds, 1))
    stored, expected = values[0].shape[1:], saved.raw_shape or saved.shape
    fits = math.prod(stored) == math.prod(expected)
    if not fits and (len(stored) == 1 or expected[:2] == (1, 1)):
        raise ValueError(f"The model takes rows of {math.prod(expected)} values, got {math.prod(stored)}.")
    if bounds is None and saved.raw_shape:
        bounds = saved.bounds
        if bounds == [0, 255] and all(array.max() <= 1 for array in values) and any((a % 1).any() for a in values):
            raise ValueError("The model's data ran from 0 to 255, and these are fractions of 1. Multiply them by 255.")
    is_flat, features = len(stored) == 1, saved.features if fits else None
    new = for_arrays(values, shape=expected if is_flat else None, size=None, bounds=bounds, features=features)
    return replace(new, shape=saved.shape, channels_last=saved.channels_last if is_flat else new.channels_last)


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


def _layout(shape: Sequence[int]) -> tuple[Shape, bool]:
    """Read (height, width), (channels, height, width) or (height, width, 1 or 3), and say if channels come last."""
    if len(shape) == 2:
        return (1, shape[0], shape[1]), False
    first, second, third = shape
    if first not in (1, 3) and third in (1, 3):
        return (third, first, second), True
    return (first, second, third), False


def _fitted(images: Tensor, shape: Shape) -> Tensor:
    """Bring images to `shape`, though grey ones keep their single channel. An 8-bit image stays 8-bit."""
    if images.shape[1] not in (1, shape[0]) and (images.shape[1], shape[0]) != (3, 1):
        raise ValueError(f"Images of {images.shape[1]} channels cannot be turned into {shape[0]}.")
    if images.shape[1] <= shape[0] and images.shape[2:] == shape[1:]:
        return images
    is_8_bit = (to_8_bits(images) == images).flatten(1).all(1).view(-1, 1, 1, 1)
    if images.shape[1] > shape[0]:
        red, green, blue = images.split(1, dim=1)
        images = (_LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue).clamp_(0, 1)
    images = resized(images.contiguous(), (images.shape[1], shape[1], shape[2]))
    return torch.where(is_8_bit, to_8_bits(images), images)


def _is_whole(array: np.ndarray) -> bool:
    return all((chunk == chunk.round()).all() for chunk in np.array_split(array, 1 + array.size // 2**20))
