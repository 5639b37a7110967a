"""What training is given, checked, and how it is cut into batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample

from aeshield.core.budget import UNIT_RANGE, Bounds, as_bounds
from aeshield.core.model import Model
from aeshield.core.verdict import judge
from aeshield.intake.data import Data, as_tensor, check_columns, is_one_hot, read_data
from aeshield.intake.job import Job
from aeshield.intake.randomness import own_generators
from aeshield.intake.running import first_weight
from aeshield.training.objective import Opponent

WATCHED_IMAGES = 2000


@dataclass(frozen=True)
class Course:
    """The `model` as the loss calls it, what it learns from, and the (images, labels) that choose its best epoch."""

    model: Any
    inputs: Tensor
    targets: Tensor
    validation: tuple[Tensor, Tensor] | None = None
    adversary: Opponent | None = None
    jitter: float = 0.0
    generators: Sequence[Any] = ()
    scored_at_once: int = 1000
    resampling: str = "bilinear"

    def accuracy(self) -> float:
        """Return the share of the validation images that is right, under attack if there is an adversary."""
        images, labels = self.validation or (self.inputs, self.targets)
        if self.adversary:
            return self.adversary.accuracy(self.model, images, labels)
        return (judge(self.model, images, batch_size=self.scored_at_once).predictions == labels).double().mean().item()


def course_of(
    model: nn.Module,
    inputs: Any,
    targets: Any,
    validation: Any,
    *,
    bounds: Bounds | None,
    adversary: Opponent | None,
    jitter: float,
) -> Course:
    """Check all that `fit` is given, before any weight changes."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"fit trains a torch.nn.Module, got {type(model).__name__}.")
    bounds = _one_range(bounds, adversary)
    data = _read(model, inputs, targets, bounds, use="Training")
    if (wanted := _wanted_images(model, data)) is not None:
        if adversary or jitter or validation is not None:
            raise ValueError("adversary, validation and jitter are for classifiers, whose targets are class indices.")
        if isinstance(model, Model) and model.classifies is False:
            model.shaped(data.images)
        return Course(model, data.images, wanted, generators=own_generators(model))

    job = Job.of(model, data)
    if targets is None and _classifies(model) is None:
        _refuse_unclear_task(job)
    watched = (job.images[:WATCHED_IMAGES], job.labels[:WATCHED_IMAGES]) if adversary else None
    if validation is not None:
        images, labels = validation if isinstance(validation, tuple | list) else (validation, None)
        held_out = Job.of(model, _read(model, images, labels, bounds, use="Validation"))
        check_columns(held_out.data.columns, data.columns, "the training frame's")
        labels = held_out.labels
        watched = held_out.images.reshape(len(labels), *job.images.shape[1:]), labels
    if jitter:
        check_pictures(job.images)
    adversary = adversary and adversary.within(data.bounds or UNIT_RANGE, data.features)
    at_once = job.batch_size() if watched else Course.scored_at_once
    return Course(job.model, job.images, job.labels, watched, adversary, jitter, job.generators, at_once)


def batch_sizes(count: int, batch_size: int) -> list[int]:
    """A last batch of one joins the one before it, since BatchNorm cannot train on a single row."""
    full, rest = divmod(count, batch_size)
    if full and rest == 1:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + [rest] * (rest > 0)


def jittered(images: Tensor, amount: float, resampling: str = "bilinear") -> Tensor:
    """Shift, turn, stretch and shear each of images (batch, channels, height, width) at random.

    Each entry of its affine map, in which the image spans −1 to 1, moves by a normal draw of deviation `amount`.
    """
    maps = (torch.eye(2, 3) + amount * torch.randn(len(images), 2, 3)).to(images)
    grid = affine_grid(maps, list(images.shape), align_corners=False)
    return grid_sample(images, grid, resampling, padding_mode="border", align_corners=False).clamp_(*images.aminmax())


def check_pictures(images: Tensor) -> None:
    if images.ndim != 4 or images.shape[2] == 1:
        raise ValueError(f"jitter is for images, and these are feature vectors of shape {tuple(images.shape[1:])}.")


def _one_range(bounds: Bounds | None, adversary: Opponent | None) -> Bounds | None:
    if adversary is None or adversary.bounds is None:
        return UNIT_RANGE if adversary and bounds is None else bounds
    if bounds is not None and as_bounds(bounds) != as_bounds(adversary.bounds):
        raise ValueError(f"fit has bounds={bounds}, and its adversary {adversary.bounds}. Give them once.")
    return adversary.bounds


def _read(model: nn.Module, inputs: Any, targets: Any, bounds: Bounds | None, *, use: str) -> Data:
    """Return finite inputs, in the precision of the model's weights and beside them."""
    data = read_data(inputs, targets, bounds)
    if not len(images := data.images):
        hint = " `load_dataset` sets some aside with validation_fraction=." if use == "Validation" else ""
        raise ValueError(f"{use} needs some images, got none.{hint}")
    if not images.is_floating_point():
        raise ValueError(
            f"{use} needs floats, got {images.dtype} up to {images.max()}. Scale the images to [0, 1], or state their "
            "range with bounds=(low, high)."
        )
    if not all(map(math.isfinite, images.aminmax())):
        row = int(images.isfinite().flatten(1).all(dim=1).int().argmin())
        raise ValueError(f"{use} image {row} holds NaN or an infinite value. Fill it in, or leave the image out.")
    weight = first_weight(model)
    return data._replace(images=images if weight is None else images.to(weight))


def _refuse_unclear_task(job: Job) -> None:
    """A loader brings labels whether or not the model is meant to learn them."""
    if job.images.shape[1:] == (job.n_classes,) and job.labels.max() + 1 < job.n_classes:
        raise ValueError(
            f"The model gives {job.n_classes} values, as many as an input has, and these inputs bring labels of fewer "
            "classes. Pass the inputs alone to train an autoencoder, or inputs and labels apart for a classifier."
        )


def _classifies(model: nn.Module) -> bool | None:
    return model.classifies if isinstance(model, Model) else None


def _wanted_images(model: nn.Module, data: Data) -> Tensor | None:
    """Return what an autoencoder should make of the inputs, and None for a classifier."""
    inputs, targets = data.images, data.labels
    classifies = _classifies(model)
    if targets is None and classifies:
        raise ValueError("A classifier needs labels: one for each image.")
    if targets is None or getattr(targets, "shape", None) != inputs.shape:
        return inputs if targets is None or classifies is False else None
    wanted = as_tensor(targets, name="targets").detach()
    if classifies is None and wanted.is_floating_point() and wanted.ndim == 2 and is_one_hot(wanted.cpu().numpy()):
        if not torch.equal(wanted.to(inputs), inputs):
            raise ValueError("These targets may be one-hot labels or rows to reconstruct. For labels, give indices.")
    elif classifies or not wanted.is_floating_point():
        return None
    return wanted.to(inputs)
