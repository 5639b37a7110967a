"""`admit`: the one way in for the model, data and bounds of `evaluate`, `fit`, `calibrate` and `certify`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aeshield.core.budget import UNIT_RANGE, Bounds
from aeshield.core.seeds import seeded
from aeshield.core.verdict import Predictor, Verdict, judge
from aeshield.intake.adapter import Manner, Wrapper, filled
from aeshield.intake.data import Data, Indices, as_labels, check_columns, read_data
from aeshield.intake.probe import as_callable, conform, is_ours
from aeshield.intake.randomness import is_random, own_generators
from aeshield.intake.running import first_weight, frozen, owner_of


@dataclass(frozen=True)
class Job:
    """A `model` that keeps the contract, the `original` behind it, and `data` on its device."""

    original: Any
    model: Predictor
    data: Data
    generators: list[Any]  # that the model holds

    @classmethod
    def of(cls, model: Any, data: Data) -> "Job":
        model = as_callable(model)
        if isinstance(manner := _attribute(model, "manner"), Manner):
            check_columns(data.columns, manner.columns, "those that the model was adapted to")
        if (weight := first_weight(model)) is not None:
            data = data._replace(images=data.images.to(weight.device))
        generators = [] if is_ours(model) else own_generators(model)
        with seeded("probe", others=generators):
            return cls(model, conform(model, data.images, data.columns), data, generators)

    @property
    def images(self) -> Tensor:
        return self.data.images

    @cached_property
    def labels(self) -> Tensor:
        """The class index (batch,) of each image."""
        return as_labels(self.data.labels, self.images, self.n_classes, self._names)

    @cached_property
    def is_random(self) -> bool:
        with self.running("probe"):
            return is_random(self.model, self.images)

    def targets(self, targets: Any) -> Tensor:
        """Read a second class for each image. Numbers are the model's names for classes if the labels are."""
        given = self.data.labels
        values = np.asarray(
            given.tolist() if isinstance(given, Tensor) else [] if isinstance(given, Indices) else given
        )
        are_names = values.size == len(self.labels) and values.ravel().tolist() != self.labels.tolist()
        return as_labels(targets, self.images, self.n_classes, self._names, name="targets", are_names=are_names)

    @cached_property
    def n_classes(self) -> int:
        with self.running("probe"):
            return judge(self.model, filled(self.images, 2)).logits.shape[1]

    @cached_property
    def _names(self) -> list[Any]:
        """The model's own names for its classes, if it has any."""
        names: Any = _attribute(self.original, "classes_", "classes")
        is_named = hasattr(names, "__len__") and len(names) == self.n_classes
        return (names.tolist() if hasattr(names, "tolist") else list(names)) if is_named else []

    @contextmanager
    def running(self, *seed: object) -> Iterator[None]:
        """Freeze the model, and seed all that it draws from; by default from torch's generator."""
        seed = seed or (int(torch.randint(2**62, ())) if self.is_random else 0,)
        with frozen(self.original), seeded(*seed, device=self.images.device, others=self.generators):
            yield

    def batch_size(self, wanted: int = 1000) -> int:
        """Say how many images to score at once. One draw that a batch shares would count as many, and swing it."""
        return 1 if self.is_random and not is_ours(self.model) else wanted

    def judge(self, images: Tensor, *, batch_size: int = 1000) -> Verdict:
        """Return the verdict that counts, in which each image has a random model's draw to itself."""
        return judge(self.model, images, batch_size=self.batch_size(batch_size))


def _attribute(model: Any, *names: str) -> Any:
    """Find an attribute of a model, or of the one inside it that `adapt` or `calibrate` has wrapped."""
    owner = owner_of(model)
    if (found := next((value for name in names if (value := getattr(owner, name, None)) is not None), None)) is None:
        inner = owner.model if isinstance(owner, Wrapper) else getattr(owner, "defense", None)
        return None if inner is None else _attribute(inner, *names)
    return found


def admit(model: Any, images: Any, labels: Any = None, bounds: Bounds | None = UNIT_RANGE) -> Job:
    """Check and convert what a caller hands over, before any work."""
    return Job.of(model, read_data(images, labels, bounds))


def adapt(model: Any, images: Any, *, one_at_a_time: bool = False) -> Predictor:
    """Return a model from batches like `images` (batch, …) to logits or a `Verdict`, or raise a ValueError.

    A model that keeps the contract is returned itself. Any other comes back inside a module that shares its
    weights and passes gradients on. With `one_at_a_time`, the model never sees two images together.
    """
    data = read_data(images, bounds=None)
    return conform(as_callable(model), data.images, data.columns, one_at_a_time=one_at_a_time)
