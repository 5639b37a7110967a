"""`admit`: the one way in for the model, data and bounds of `evaluate`, `fit`, `calibrate` and `certify`."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from aeshield.core.budget import UNIT_RANGE, Bounds
from aeshield.core.seeds import seeded
from aeshield.core.verdict import Predictor, Verdict, judge
from aeshield.intake.adapter import filled
from aeshield.intake.data import Data, as_labels, read_data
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
        return self.indices(self.data.labels, name="labels")

    @cached_property
    def is_random(self) -> bool:
        with self.running("probe"):
            return is_random(self.model, self.images)

    def indices(self, labels: Any, *, name: str) -> Tensor:
        """Read one class for each image, which may go by the model's own name for it."""
        owner = owner_of(self.original)
        with self.running("probe"):
            n_classes = judge(self.model, filled(self.images, 2)).logits.shape[1]
        classes = getattr(owner, "classes_", getattr(owner, "classes", None))
        is_named = isinstance(classes, Sized) and len(classes) == n_classes
        return as_labels(labels, self.images, n_classes, classes if is_named else None, name=name)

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
