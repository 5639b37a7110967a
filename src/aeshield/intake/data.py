"""Read the images and labels that a caller hands over, in whatever form, or name what is unclear about them."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from aeshield.core.budget import UNIT_RANGE, Bounds, as_bounds, limits
from aeshield.core.seeds import seeded
from aeshield.datasets.limits import check_dataset

Array = Any  # a tensor, or anything that NumPy reads: an array, a frame, a series or a list

_ROUNDING = 1e-6  # resizing can overshoot [0, 1] by this much


class Data(NamedTuple):
    """Images (count, …) that lie inside `bounds`, their labels as they were given, and a frame's columns.

    `features` are the names that a scale may use: those columns, or those of a table that `load_dataset` read.
    """

    images: Tensor
    labels: Any
    bounds: Bounds | None
    columns: tuple[Any, ...] | None
    features: Sequence[Any] | None = None


class Indices(NamedTuple):
    """Classes that have been read already, and so are no names."""

    values: Tensor


def read_data(images: Any, labels: Any = None, bounds: Bounds | None = UNIT_RANGE) -> Data:
    """Take images as an array or a frame, or with their labels as a loader, a torch dataset or one of our splits.

    With no `bounds`, any values will do.
    """
    brought = features = None
    if isinstance(images, DataLoader | Dataset):
        images, brought = _read_loader(images if isinstance(images, DataLoader) else DataLoader(images, 1000))
    elif all(isinstance(getattr(images, name, None), Tensor) for name in ("images", "labels")):
        images, brought, features = images.images, images.labels, getattr(images, "features", None)
    if brought is not None and labels is not None:
        raise ValueError("These images bring their own labels, so pass no others. Pass what follows by keyword.")
    columns = tuple(images.columns) if _is_pandas(images) and images.ndim == 2 else None
    if columns and _is_pandas(labels) and not labels.index.equals(images.index) and {*labels.index} == {*images.index}:
        raise ValueError("The frame and the labels have the same rows in another order. Pass labels.loc[frame.index].")
    batch = as_tensor(images, name="images").detach()
    if batch.ndim < 2:
        raise ValueError(f"images must be (batch, …), got {tuple(batch.shape)}.")
    if batch.is_inference():  # it could never carry a gradient
        with torch.inference_mode(False):
            batch = batch.clone()
    if bounds is not None:
        bounds = as_bounds(_by_column(bounds, columns))
        # Integers count only in units that the caller has stated.
        batch = batch if batch.is_floating_point() or bounds == UNIT_RANGE else batch.float()
        _check_inside(batch, bounds)
    return Data(batch, brought if labels is None else labels, bounds, columns, columns or features)


def as_tensor(values: Any, *, name: str) -> Tensor:
    """Return a tensor as it is, and a copy of anything that NumPy can read as numbers."""
    if isinstance(values, Tensor):
        return values
    try:
        array = np.array(values, order="C")
        # A frame with columns of several types gives objects.
        return torch.from_numpy(array.astype(float) if array.dtype == object and _is_pandas(values) else array)
    except (TypeError, ValueError) as error:
        found = f"{type(values).__name__} of {values.dtype}" if hasattr(values, "dtype") else type(values).__name__
        raise TypeError(f"{name} must be a tensor or an array of numbers, got {found} ({error}).") from None


def as_labels(
    labels: Any,
    images: Tensor,
    n_classes: int,
    classes: Sequence[Any] = (),
    *,
    name: str = "labels",
    are_names: bool | None = None,
) -> Tensor:
    """Return a class index (batch,) for each of `images`, on their device.

    Labels are whole numbers, in a row or a column, or one-hot rows, or the model's own `classes`. `are_names` settles
    numbers that could be either.
    """
    if isinstance(labels, Indices):
        labels, classes = labels.values, ()
    if labels is None:
        raise ValueError(f"{name} are missing: give one for each image.")
    if isinstance(labels, Tensor):
        labels = labels.detach().cpu().to(torch.float64 if labels.is_floating_point() else labels.dtype)
    values = np.asarray(labels)
    if values.ndim not in (1, 2) or len(values) != len(images):
        raise ValueError(
            f"images must be (batch, …) and {name} (batch,), got {tuple(images.shape)} and {values.shape}."
        )
    if values.ndim == 2 and values.shape[1] != 1:
        if not (is_one_hot(values) and values.shape[1] == n_classes):
            raise ValueError(
                f"{name} of shape {values.shape} must be one-hot rows, with a column for each of the model's "
                f"{n_classes} classes. Give class indices instead."
            )
        indices = values.argmax(axis=1)
        if _is_pandas(labels) and {*labels.columns} in ({*classes}, {*range(n_classes)}):
            indices = _as_indices(np.asarray(labels.columns), n_classes, list(classes), name, True)[indices]
    else:
        indices = _as_indices(values.reshape(-1), n_classes, list(classes), name, are_names)
    return torch.tensor(indices, dtype=torch.long, device=images.device)


def check_columns(columns: Sequence[Any] | None, known: Sequence[Any] | None, whose: str) -> None:
    if columns is not None and known is not None and list(columns) != list(known):
        raise ValueError(f"The frame's columns, {list(columns)}, must be {whose}, in the same order: {list(known)}.")


def is_one_hot(rows: np.ndarray) -> bool:
    return rows.ndim == 2 and bool(((rows == 0) | (rows == 1)).all() and (rows.sum(axis=1) == 1).all())


def as_sizes(eps: Any, images: Tensor) -> list[float]:
    """Return the budgets' sizes, and refuse an array that rather looks like one budget for each feature or channel."""
    if eps is None:
        raise TypeError("eps is missing. After a loader, which brings its labels, pass it by keyword: eps=[…].")
    if not hasattr(eps, "shape"):
        return [float(size) for size in (eps if hasattr(eps, "__iter__") else [eps])]
    sizes = np.array(eps.tolist(), dtype=float)
    steps = np.diff(sizes.ravel())
    rises, is_even = (steps > 0).all(), len(steps) > 1 and steps.all() and np.allclose(steps, steps[0], rtol=1e-4)
    spreads = rises and sizes.max(initial=0) >= 1.5 * sizes.min(initial=np.inf)  # more than channels' deviations do
    each_feature = sizes.size == images.shape[1:].numel() and not (is_even or (rises and sizes.flat[0] == 0))
    each_channel = images.ndim == 4 and sizes.size == images.shape[1] and not (is_even or spreads)
    if sizes.size > 1 and (sizes.ndim > 1 or each_feature or each_channel):
        raise ValueError(
            f"eps has the shape {sizes.shape}, as if each feature or channel had a budget of its own, but one eps "
            "holds for all. Give those as scale=, with eps=1. For a sweep of budgets, pass a plain list."
        )
    return sizes.ravel().tolist()


def _as_indices(
    values: np.ndarray, n_classes: int, classes: list[Any], name: str, are_names: bool | None
) -> np.ndarray:
    distinct, positions = list(dict.fromkeys(values.tolist())), {label: index for index, label in enumerate(classes)}
    if {*distinct} <= positions.keys():
        is_unclear = {*distinct} <= {*range(n_classes)} and any(positions[label] != label for label in distinct)
        if is_unclear and are_names is None:
            raise ValueError(
                f"{name} {sorted(distinct)} may be class indices, or the model's own classes {classes}. Give one-hot "
                "rows, such as labels[:, None] == model.classes_, or add an image of a class that tells which."
            )
        if are_names or not is_unclear:
            return np.array([positions[label] for label in values.tolist()], dtype=np.int64)
    for label in distinct:
        if not (isinstance(label, int | float) and float(label).is_integer()):
            known = f", or the model's classes {classes}" if classes else ""
            raise ValueError(f"{name} must be class indices 0, 1 …{known}; got {label!r}.")
    if distinct and not 0 <= min(distinct) <= max(distinct) < n_classes:
        found = f"{min(distinct):g} to {max(distinct):g}"
        raise ValueError(f"The model has {n_classes} classes, so {name} must lie in 0 to {n_classes - 1}, got {found}.")
    return values.astype(np.int64)


def _read_loader(loader: DataLoader) -> tuple[Tensor, Any]:
    """Go through it once. A loader that shuffles does so in the same way each time."""
    images, labels, count = [], [], 0
    with seeded("loader"):
        for batch in loader:
            parts = [batch] if isinstance(batch, Tensor) else batch
            if not (isinstance(parts, list | tuple) and len(parts) in (1, 2) and isinstance(parts[0], Tensor)):
                found = f"the keys {list(batch)}" if hasattr(batch, "keys") else f"{len(batch)} members"
                raise ValueError(f"A loader or a dataset must give (images, labels), and this one gives {found}.")
            count += len(parts[0])
            check_dataset(count, parts[0].shape[1:], "The loader")
            images.append(parts[0])
            labels += [part.cpu() if isinstance(part, Tensor) else part for part in parts[1:]]
    if not images:
        raise ValueError("The loader gives no images.")
    return torch.cat(images), np.concatenate(labels) if labels else None


def _is_pandas(values: Any) -> bool:
    pandas = sys.modules.get("pandas")  # which is slow to import
    return pandas is not None and isinstance(values, pandas.DataFrame | pandas.Series)


def _by_column(bounds: Bounds, columns: tuple[Any, ...] | None) -> Any:
    """Series such as `frame.min()` go by their names."""
    if not (columns and isinstance(bounds, tuple | list)):
        return bounds
    return [side.loc[list(columns)] if _is_pandas(side) and {*columns} <= {*side.index} else side for side in bounds]


def _check_inside(images: Tensor, bounds: Bounds) -> None:
    """Refuse images that are not floats inside `bounds`, where budgets have their meaning."""
    low, high = limits(bounds, images)
    if not images.numel():
        return
    each = isinstance(low, Tensor)
    least, most = images.aminmax(dim=0 if each else None)
    slop = _ROUNDING * torch.maximum(least.abs(), most.abs()).clamp_min(1)
    inside = (least + slop >= low) & (most - slop <= high) & slop.isfinite()
    if images.is_floating_point() and inside.all():
        return
    where = ""
    if each:
        index = int(inside.flatten().int().argmin())
        least, most, low, high = (values.flatten()[index] for values in (least, most, low, high))
        where = f" in feature {index}"
    span = f" from {float(least):g} to {float(most):g}"
    raise ValueError(
        f"images must be floats in [{float(low):g}, {float(high):g}]{where}, got {images.dtype}{span}. "
        "Scale them and do any standardising inside the model, or state their range with bounds=(low, high)."
    )
