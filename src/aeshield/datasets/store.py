"""A dataset's three splits, in memory and on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from aeshield.core.files import read_tensors, write_tensors
from aeshield.core.model import Shape

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Split:
    """Images (count, channels, height, width) in [0, 1], and labels (count,), in a random order.

    The rows of a table also have the names of their `features`.
    """

    images: Tensor
    labels: Tensor
    features: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Tensor) -> "Split":
        return Split(self.images[rows], self.labels[rows], self.features)

    def __add__(self, other: "Split") -> "Split":
        return Split(torch.cat([self.images, other.images]), torch.cat([self.labels, other.labels]), self.features)

    @property
    def image_shape(self) -> Shape:
        _, channels, height, width = self.images.shape
        return channels, height, width

    def resized(self, image_shape: Shape) -> "Split":
        images = resized(self.images, image_shape)
        return Split(images, self.labels, self.features if images is self.images else None)


@dataclass(frozen=True)
class Dataset:
    """Label i means `classes[i]`. `preprocessing` says, in JSON values, how a raw input became an image here."""

    classes: list[str]
    train: Split
    validation: Split
    test: Split
    preprocessing: dict[str, Any] | None = None


def resized(images: Tensor, image_shape: Shape) -> Tensor:
    """Resize bilinearly, as Pillow does."""
    if images.shape[2:] == tuple(image_shape[1:]):
        return images
    return interpolate(images, image_shape[1:], mode="bilinear", antialias=True).clamp_(0, 1)


def to_8_bits(images: Tensor) -> Tensor:
    """Round values in [0, 1] to the nearest multiple of 1/255."""
    return (images * 255).round_().div_(255)


def write_dataset(dataset: Dataset, path: Path) -> None:
    """Store a dataset without loss: at 8 bits a value where that is exact, and otherwise at 32."""
    tensors = {}
    for name in SPLITS:
        split = getattr(dataset, name)
        tensors[f"{name}.images"] = _packed(split.images)
        tensors[f"{name}.labels"] = split.labels.clone()  # safetensors refuses views of one tensor
    write_tensors(path, tensors, {"classes": dataset.classes, "preprocessing": dataset.preprocessing})


def read_dataset(path: str | Path) -> Dataset:
    """Read a file that `write_dataset` made."""
    header = read_header(path)
    train, validation, test = (read_split(path, name) for name in SPLITS)
    return Dataset(header["classes"], train, validation, test, header["preprocessing"])


def read_split(path: str | Path, name: str) -> Split:
    tensors, _ = read_tensors(path, prefix=f"{name}.")
    images = tensors["images"]
    return Split(images.float().div_(255) if images.dtype == torch.uint8 else images, tensors["labels"])


def read_header(path: str | Path) -> dict[str, Any]:
    """Return a stored dataset's `classes` and `preprocessing`."""
    labels, header = read_tensors(path, prefix="test.labels")
    if not labels:
        raise ValueError(f"{path} holds no dataset. Is it a model?")
    return {key: header.get(key) for key in ("classes", "preprocessing")}


def _packed(images: Tensor) -> Tensor:
    packed = torch.empty(images.shape, dtype=torch.uint8)
    for chunk, target in zip(images.reshape(-1).split(2**20), packed.view(-1).split(2**20), strict=True):
        if not torch.equal(to_8_bits(chunk), chunk):
            return images.clone()
        target.copy_((chunk * 255).round_())
    return packed
