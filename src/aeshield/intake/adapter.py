"""A model that breaks the contract, called in the way that it needs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from aeshield.core.model import Model
from aeshield.core.verdict import Verdict, as_verdict
from aeshield.intake.answers import Scale, as_logits, as_scores, as_slack, split_answer
from aeshield.intake.running import owner_of

_MOST_SLACK = 1e4  # other libraries' losses turn an infinite logit into NaN
# `pairs` is for a model that fails on a batch of 1, `fixed` takes batches of one size, and `bare` has no batch axis.
Batching = Literal["any", "pairs", "fixed", "bare"]
Form = Literal["tensor", "numpy", "frame"]


class Wrapper(nn.Module):
    """Holds any callable. If a module is behind it, the two share their weights and their mode."""

    def __init__(self, model: Callable[..., Any]) -> None:
        super().__init__()
        owner = owner_of(model)
        self.model = model
        if owner is not model and isinstance(owner, nn.Module):
            self.owner = owner
        self.training = getattr(owner, "training", False) is True


class Logits(Wrapper):
    """A defense as a plain classifier, from images to one tensor of logits, as Foolbox and ART need it.

    Slack is dropped, unless `reject_class` adds a last logit, which is the largest where the defense rejects.
    """

    def __init__(self, model: Callable[..., Any], *, reject_class: bool = False) -> None:
        super().__init__(model)
        self.reject_class = reject_class

    def forward(self, images: Tensor) -> Tensor:
        logits, slack = as_verdict(self.model(images))
        if not self.reject_class:
            return logits
        rejection = logits.amax(dim=1) - slack.nan_to_num(-_MOST_SLACK, _MOST_SLACK, -_MOST_SLACK)
        return torch.cat([logits, rejection[:, None]], dim=1)


@dataclass(frozen=True)
class Manner:
    """How to call a model, and how to read its answer."""

    batching: Batching
    size: int | None  # of every batch
    shape: tuple[int, ...]  # of one image
    dtype: torch.dtype
    form: Form = "tensor"
    columns: tuple[Any, ...] | None = None  # of a frame
    has_slack: bool = False
    scale: Scale = "logits"

    def as_data(self) -> dict[str, Any]:
        return vars(self) | {"dtype": str(self.dtype).removeprefix("torch.")}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Manner":
        return cls(**{**data, "shape": tuple(data["shape"]), "dtype": getattr(torch, data["dtype"])})

    def call(self, model: Callable[..., Any], images: Tensor) -> Any:
        """Return the model's own answer. It gets a copy, since it may write to it."""
        shape = self.shape if self.batching == "bare" else (len(images), *self.shape)
        inputs = images.reshape(shape).to(self.dtype, copy=True)
        if self.form == "tensor":
            return model(inputs)
        array = inputs.detach().cpu().numpy()
        if self.form == "numpy":
            return model(array)
        import pandas as pd  # which is slow to import

        return model(pd.DataFrame(array, columns=list(self.columns or ())))

    def ask(self, model: Callable[..., Any], images: Tensor) -> Verdict:
        """Return the scores (batch, width), on the model's own scale, and the slack (batch,)."""
        if len(images) < (fewest := self.size or (2 if self.batching == "pairs" else 1)):
            return Verdict(*(part[: len(images)] for part in self.ask(model, filled(images, fewest))))
        if self.size and len(images) > self.size:
            answers = (self.ask(model, batch) for batch in images.split(self.size))
            return Verdict(*map(torch.cat, zip(*answers, strict=True)))
        scores, slack = split_answer(self.call(model, images), len(images))
        scores = as_scores(scores, images, alone=self.size == 1)
        return Verdict(scores, as_slack(slack, images) if self.has_slack else scores.new_full((len(images),), math.inf))


def filled(images: Tensor, count: int) -> Tensor:
    """Make a batch of `count` by going round the images, or of zeros if there are none."""
    return images[torch.arange(count) % len(images)] if len(images) else images.new_zeros(count, *images.shape[1:])


class Adapter(Wrapper, Model, kind="adapter"):
    """Maps images (batch, …) to logits (batch, classes), or to a `Verdict` if the model has a slack."""

    classifies = None

    def __init__(self, model: Callable[..., Any], manner: Manner | Mapping[str, Any]) -> None:
        super().__init__(model)
        self.manner = manner if isinstance(manner, Manner) else Manner.from_data(manner)
        self.config = {"model": model, "manner": self.manner}

    def forward(self, images: Tensor) -> Tensor | Verdict:
        scores, slack = self.manner.ask(self.model, images)
        logits = as_logits(scores, self.manner.scale)
        return Verdict(logits, slack) if self.manner.has_slack else logits

    def extra_repr(self) -> str:
        return str(self.manner)
