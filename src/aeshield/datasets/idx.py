"""Read a folder in MNIST's format, and choose a run's classes, images and splits from it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from aeshield.datasets.store import Dataset, Split

_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path) -> Tensor:
    """Read an IDX file of unsigned bytes."""
    content = path.read_bytes()
    if not content.startswith(_UNSIGNED_BYTES):
        raise ValueError(f"{path} is no IDX file of unsigned bytes.")
    rank = content[3]
    shape = np.frombuffer(content, ">u4", count=rank, offset=4)
    return torch.tensor(np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape))


def select_dataset(
    folder: Path,
    names: Sequence[str],
    *,
    classes: Sequence[int] | None = None,
    size: int | None = None,
    n_train: int | None = None,
    n_test: int | None = None,
    validation_fraction: float = 0.2,
    split_seed: int = 0,
) -> Dataset:
    """Keep these `classes`, relabelled 0, 1 … in that order, and draw that many images. None keeps all.

    The validation images are a fraction of the `n_test`.
    """
    kept = list(range(len(names)) if classes is None else classes)

    def draw(prefix: str, key: str, count: int | None) -> Split:
        labels = read_idx(folder / f"{prefix}-labels-idx1-ubyte").long()
        rows, new_labels = (labels[:, None] == torch.tensor(kept)).nonzero(as_tuple=True)
        if count is not None and count > len(rows):
            raise ValueError(f"{key}={count}, but {folder} has only {len(rows)} such images of these classes.")
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(split_seed))[:count]
        images = read_idx(folder / f"{prefix}-images-idx3-ubyte")[rows[order], None]
        split = Split(images / 255, new_labels[order])
        return split.resized((1, size, size)) if size else split

    train, held_out = draw("train", "n_train", n_train), draw("t10k", "n_test", n_test)
    n_validation = round(validation_fraction * len(held_out))
    if not 0 < n_validation < len(held_out):
        raise ValueError(f"validation_fraction={validation_fraction} of {len(held_out)} images leaves a split empty.")
    return Dataset([names[label] for label in kept], train, held_out[:n_validation], held_out[n_validation:])
