"""What a defense answers, and the one rule that turns an answer into a decision."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

NO_CLASS = -1


class Verdict(NamedTuple):
    """A defense's answer: logits (batch, classes) and slack (batch,). Negative slack rejects; +inf never does."""

    logits: Tensor
    slack: Tensor

    @property
    def predictions(self) -> Tensor:
        """Each image's class (batch,), or `NO_CLASS` where a logit is NaN."""
        top, classes = self.logits.max(dim=1)
        return classes.masked_fill(top.isnan(), NO_CLASS)

    @property
    def accepted(self) -> Tensor:
        """Whether each image (batch,) is answered. NaN slack rejects."""
        return self.slack >= 0


Predictor = Callable[[Tensor], Tensor | Verdict]  # a classifier or a defense


def as_verdict(output: Any) -> Verdict:
    """Read a classifier's logits, or a defense's answer with the fields `logits` and `slack`, as a verdict."""
    logits, slack = (output.logits, output.slack) if hasattr(output, "slack") else (output, None)
    if isinstance(output, tuple) and slack is None:
        raise ValueError("A model must return logits or aeshield.Verdict(logits, slack), got a bare tuple.")
    if not isinstance(logits, Tensor):
        raise TypeError(f"A model must return logits or a Verdict of tensors, got {type(logits).__name__}.")
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise ValueError(f"logits must be (batch, classes), with two classes or more, got {tuple(logits.shape)}.")
    if slack is None:
        return Verdict(logits, torch.full((len(logits),), math.inf, dtype=logits.dtype, device=logits.device))
    if not isinstance(slack, Tensor) or not slack.is_floating_point() or slack.shape != logits.shape[:1]:
        found = f"{slack.dtype} {tuple(slack.shape)}" if isinstance(slack, Tensor) else type(slack).__name__
        raise ValueError(f"slack must be one float an image, shape ({len(logits)},), negative to reject; got {found}.")
    return Verdict(logits, slack)


@torch.no_grad()
def judge(model: Predictor, images: Tensor, *, batch_size: int = 1000) -> Verdict:
    """Return the model's verdict on all images, asked for in batches."""
    verdicts = [as_verdict(model(batch)) for batch in images.split(batch_size)]
    return Verdict(*(torch.cat(parts) for parts in zip(*verdicts, strict=True)))
