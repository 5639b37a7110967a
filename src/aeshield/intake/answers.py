"""Reading what a caller's model returns: finding its scores, and turning them into logits."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from aeshield.core.verdict import Verdict
from aeshield.intake.data import as_tensor

Scale = Literal["logits", "probabilities"]

_FLOOR = 1e-30  # under a probability of 0, so that its logarithm and that slope are finite in float32
_ROUNDING = 1e-4


class UnreadableError(ValueError):
    """The model ran, but what it returned is not one row of scores an image."""


def split_answer(answer: Any, count: int) -> tuple[Any, Any]:
    """Return the scores in a model's answer for `count` images, and its slack or None."""
    if isinstance(answer, Mapping):
        if "logits" not in answer:
            raise UnreadableError(f"it returns a mapping with the keys {list(answer)}, and none is 'logits'")
        return answer["logits"], answer.get("slack")
    if hasattr(answer, "logits"):
        return answer.logits, getattr(answer, "slack", None)
    if not (isinstance(answer, tuple | list) and answer and _is_array(answer[0])):
        return answer, None
    first, *others = sizes = [np.prod(part.shape) for part in answer if _is_array(part)]
    if len(answer) == len(sizes) == 2 and first > others[0] == count:
        raise UnreadableError(
            "it returns a pair whose second member is one number an image, which may be a slack or another head. "
            "Return aeshield.Verdict(logits, slack) to reject images, and else the logits alone"
        )
    # Features are wider than logits, so a first member that is not the narrowest may well be features.
    if any(count < size < first or size == first == count for size in others):
        shapes = ", ".join(str(tuple(part.shape)) for part in answer if _is_array(part))
        raise UnreadableError(f"it returns arrays of the shapes {shapes}, and it is unclear which are the logits")
    return answer[0], None


def as_scores(scores: Any, images: Tensor, *, alone: bool) -> Tensor:
    """Return floats (batch, width) beside `images`. An image that was passed `alone` needs no batch axis."""
    table = _as_tensor(scores, images.device)
    shape = tuple(table.shape)
    if alone and table.ndim < 2:
        table = table.reshape(1, -1)
    if shape[2:] == (1, 1):
        table = table.flatten(1)
    if table.ndim not in (1, 2) or len(table) != len(images):
        raise UnreadableError(f"it returns shape {shape} for a batch of {len(images)}, not (batch, classes)")
    table = table if table.ndim == 2 else table[:, None]
    if table.shape[1] == 1 and not table.is_floating_point():
        raise UnreadableError(f"it returns classes ({table.dtype}), not scores such as those of predict_proba")
    return table if table.dtype == torch.float64 else table.float()


def as_slack(slack: Any, images: Tensor) -> Tensor:
    """Return one float (batch,) for each of `images`."""
    values = _as_tensor(slack, images.device)
    if not values.is_floating_point() or values.numel() != len(images):
        found = f"{values.dtype} {tuple(values.shape)}"
        raise UnreadableError(f"its slack must be one float an image, negative to reject, and is {found}")
    return values.flatten()


def are_probabilities(scores: Tensor) -> bool:
    """Tell whether scores (batch, width) lie in [0, 1] and, unless there is one an image, sum to 1."""
    inside = not ((scores < -_ROUNDING) | (scores > 1 + _ROUNDING)).any()
    return inside and (scores.shape[1] == 1 or bool(((scores.sum(dim=1) - 1).abs() < _ROUNDING).all()))


def as_logits(scores: Tensor, scale: Scale) -> Tensor:
    """Return logits (batch, classes). A single score is that of class 1 against class 0."""
    if scores.shape[1] == 1:
        if scale == "probabilities" and not are_probabilities(scores):
            raise ValueError("The model's one score seemed a probability, but left [0, 1]. Return a logit a class.")
        scores = torch.cat([1 - scores if scale == "probabilities" else torch.zeros_like(scores), scores], dim=1)
    if scale == "logits":
        return scores
    # The last term keeps the order of scores that only looked like probabilities, and later turn negative.
    return (scores.clamp_min(0) + _FLOOR).log() + scores.clamp_max(0)


def is_standard(answer: Any, verdict: Verdict) -> bool:
    """Tell whether a model's own answer already is what was read from it."""
    parts = answer if isinstance(answer, Verdict) else (answer,)
    return all(
        isinstance(part, Tensor) and (part.shape, part.dtype, part.device) == (read.shape, read.dtype, read.device)
        for part, read in zip(parts, verdict, strict=False)
    )


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def _as_tensor(values: Any, device: torch.device) -> Tensor:
    try:
        return as_tensor(values, name="scores").to(device)
    except TypeError:
        raise UnreadableError(f"it returns {type(values).__name__}, which holds no array of numbers") from None
