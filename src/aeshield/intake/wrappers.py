"""Modules around a caller's model, for code that wants a module: ours, Foolbox's or ART's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from aeshield.core.verdict import as_verdict
from aeshield.intake.running import owner_of

_MOST_SLACK = 1e4  # other libraries' losses turn an infinite logit into NaN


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
