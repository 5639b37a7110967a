"""What training is given, checked, and how it is cut into batches."""

from typing import Any

import torch
from torch import Tensor


def as_examples(inputs: Any, targets: Any, *, use: str = "Training") -> tuple[Tensor, Tensor]:
    """Return tensors of float inputs, and of class indices or float images."""
    inputs, targets = (x if isinstance(x, Tensor) else _from_array(x) for x in (inputs, targets))
    if len(inputs) != len(targets) or len(inputs) == 0:
        hint = " `load_dataset` sets some aside with validation_fraction=." if use == "Validation" else ""
        raise ValueError(f"{use} needs one target for each input, got {len(inputs)} and {len(targets)} targets.{hint}")
    if not inputs.is_floating_point():
        raise ValueError(f"{use} needs floats, got {inputs.dtype} up to {inputs.max()}. Scale the images to [0, 1].")
    if targets.ndim == 1 or (targets.shape[1:] == (1,) and targets.shape != inputs.shape):
        if not torch.equal(targets.long().to(targets.dtype), targets) or targets.long().min() < 0:
            raise ValueError(
                f"Labels must be class indices 0, 1 …, got values from {targets.min()} to {targets.max()}."
            )
        return inputs, targets.long().flatten()
    if targets.shape != inputs.shape or not targets.is_floating_point():
        found = f"{targets.dtype} {tuple(targets.shape)}"
        raise ValueError(
            f"targets must be class indices (count,), or float images shaped like the inputs; got {found}."
        )
    return inputs, targets


def batch_sizes(count: int, batch_size: int) -> list[int]:
    """A last batch of one joins the one before it, since BatchNorm cannot train on a single row."""
    if batch_size < 1:
        raise ValueError(f"batch_size must be 1 or more, got {batch_size}.")
    full, rest = divmod(count, batch_size)
    if full and rest == 1:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + [rest] * (rest > 0)


def _from_array(values: Any) -> Tensor:
    tensor = torch.tensor(values)
    return tensor.float() if tensor.is_floating_point() else tensor
