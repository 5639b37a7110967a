"""A model that breaks the contract, called in the way that it needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from aeshield.core.verdict import Verdict
from aeshield.evaluation.answers import Scale, as_logits, as_scores, as_slack, split_answer
from aeshield.evaluation.wrappers import Wrapper

# `pairs` is for a model that fails on a batch of 1, `ones` takes batches of 1 only, and `bare` has no batch axis.
Batching = Literal["batches", "pairs", "bare", "ones"]


@dataclass(frozen=True)
class Manner:
    """How to call a model, and how to read its answer."""

    batching: Batching
    shape: tuple[int, ...]  # of one image
    dtype: torch.dtype
    numpy: bool = False
    has_slack: bool = False
    scale: Scale = "logits"

    @property
    def alone(self) -> bool:
        return self.batching in ("bare", "ones")

    def call(self, model: Callable[..., Any], images: Tensor) -> Any:
        """Return the model's own answer. It gets a copy, since it may write to it."""
        shape = self.shape if self.batching == "bare" else (len(images), *self.shape)
        inputs = images.reshape(shape).to(self.dtype, copy=True)
        return model(inputs.detach().cpu().numpy() if self.numpy else inputs)

    def ask(self, model: Callable[..., Any], images: Tensor) -> Verdict:
        """Return the scores (batch, width), on the model's own scale, and the slack (batch,)."""
        if not len(images):
            return Verdict(*(part[:0] for part in self.ask(model, images.new_zeros(1, *images.shape[1:]))))
        if self.batching == "pairs" and len(images) == 1:
            return Verdict(*(part[:1] for part in self.ask(model, torch.cat([images, images]))))
        if self.alone and len(images) > 1:
            return Verdict(*map(torch.cat, zip(*(self.ask(model, one) for one in images.split(1)), strict=True)))
        scores, slack = split_answer(self.call(model, images), len(images))
        scores = as_scores(scores, images, alone=self.alone)
        return Verdict(scores, as_slack(slack, images) if self.has_slack else scores.new_full((len(images),), math.inf))


class Adapter(Wrapper):
    """Maps images (batch, …) to logits (batch, classes), or to a `Verdict` if the model has a slack."""

    def __init__(self, model: Callable[..., Any], manner: Manner) -> None:
        super().__init__(model)
        self.manner = manner

    def forward(self, images: Tensor) -> Tensor | Verdict:
        scores, slack = self.manner.ask(self.model, images)
        logits = as_logits(scores, self.manner.scale)
        return Verdict(logits, slack) if self.manner.has_slack else logits

    def extra_repr(self) -> str:
        return str(self.manner)
