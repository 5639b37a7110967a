"""A dataset's three splits, in memory and on disk."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from aeshield.core.files import read_tensors, write_tensors
from aeshield.core.model import Shape

_SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Split:
    """Images (count, channels, height, width) in [0, 1], and labels (count,), in a random order."""

    images: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Tensor) -> "Split":
        return Split(self.images[rows], self.labels[rows])

    def __add__(self, other: "Split") -> "Split":
        return Split(torch.cat([self.images, other.images]), torch.cat([self.labels, other.labels]))

    @property
    def image_shape(self) -> Shape:
        _, channels, height, width = self.images.shape
        return channels, height, width

    def resized(self, image_shape: Shape) -> "Split":
        """Resize bilinearly, as Pillow does."""
        if self.image_shape == image_shape:
            return self
        return Split(
            interpolate(self.images, image_shape[1:], mode="bilinear", antialias=True).clamp_(0, 1), self.labels
        )


@dataclass(frozen=True)
class Dataset:
    """Label i means `classes[i]`. `validation` and `test` together are the source's test set."""

    classes: list[str]
    train: Split
    validation: Split
    test: Split


def write_dataset(dataset: Dataset, path: Path) -> None:
    """Store a dataset, at 8 bits a pixel."""
    tensors = {}
    for name in _SPLITS:
        split = getattr(dataset, name)
        tensors[f"{name}.images"] = (split.images * 255).round_().to(torch.uint8)
        tensors[f"{name}.labels"] = split.labels
    write_tensors(path, tensors, {"classes": dataset.classes})


def read_dataset(path: str | Path) -> Dataset:
    """Read a file that `write_dataset` made."""
    return Dataset(read_classes(path), *(read_split(path, name) for name in _SPLITS))


def read_split(path: str | Path, name: str) -> Split:
    tensors, _ = read_tensors(path, prefix=f"{name}.")
    return Split(tensors["images"].float().div_(255), tensors["labels"])


def read_classes(path: str | Path) -> list[str]:
    return read_tensors(path, prefix="test.labels")[1]["classes"]
