"""Interval bounds that training can follow."""

from typing import Any

from torch import Tensor

from aeshield.certificates.intervals import interval_leads
from aeshield.certificates.reading import read_model
from aeshield.certificates.steps import Box
from aeshield.core.budget import Budget


def training_leads(model: Any, images: Tensor, labels: Tensor, budget: Budget) -> Tensor:
    """Return at least by how much each label leads each class (batch, classes), with gradients for the weights."""
    parts = read_model(model, images)
    if parts.circuit is not None:
        raise ValueError(
            "proof_weight is for networks. A circuit's proof comes close to its attacks, so train it on those alone."
        )
    return interval_leads(parts.network, Box.between(*budget.box(images)), labels, rounding=False)
