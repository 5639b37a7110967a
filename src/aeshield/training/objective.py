"""What a training step minimises: the model's loss, perhaps on an adversary's examples, plus any penalties."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from aeshield.core.budget import Bounds
from aeshield.core.model import Model, plain_loss

# Each term's weight. A term is a function of the model and a batch, or the name x of its parts' method `x_penalty`.
Penalties = Mapping[str | Callable[[nn.Module, Tensor], Tensor], float]


class Opponent(Protocol):
    """What training needs of an `Adversary`. That lives with the attacks, on which other training does not depend."""

    @property
    def bounds(self) -> Bounds | None: ...

    def within(self, bounds: Bounds, columns: Sequence[Any] | None = None) -> Self: ...

    def loss(self, model: nn.Module, images: Tensor, labels: Tensor, done: float) -> Tensor: ...

    def accuracy(self, model: nn.Module, images: Tensor, labels: Tensor) -> float: ...


class Objective:
    def __init__(self, model: nn.Module, adversary: Opponent | None = None, penalties: Penalties | None = None) -> None:
        self._model, self._adversary = model, adversary
        self._loss = model.loss if isinstance(model, Model) else partial(plain_loss, model)
        self._terms = [(term, weight) for key, weight in (penalties or {}).items() for term in _terms(model, key)]

    def __call__(
        self, inputs: Tensor, targets: Tensor, weights: Sequence[Tensor], done: float
    ) -> tuple[float, Sequence[Tensor]]:
        """Return a batch's loss and the gradients of all trainable `weights`, after the share `done` of all steps."""
        if self._adversary:
            loss = self._adversary.loss(self._model, inputs, targets, done)
        else:
            loss = self._loss(inputs, targets)
        for term, weight in self._terms:
            loss = loss + weight * term(inputs)
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        return loss.item(), gradients  # last, since `item` waits for a GPU


def _terms(model: nn.Module, key: str | Callable[[nn.Module, Tensor], Tensor]) -> list[Callable[[Tensor], Tensor]]:
    if callable(key):
        return [partial(key, model)]

    def term(part: nn.Module, inputs: Tensor) -> Tensor:
        return getattr(part, f"{key}_penalty")(model.seen_by(part, inputs) if isinstance(model, Model) else inputs)

    if parts := [part for part in model.modules() if hasattr(part, f"{key}_penalty")]:
        return [partial(term, part) for part in parts]
    raise ValueError(f"The model has no penalty {key!r}: none of its parts has a method `{key}_penalty`.")
