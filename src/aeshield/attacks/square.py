"""The Square attack (Andriushchenko et al.): a random search that needs no gradient."""

import math
from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor

from aeshield.attacks.attack import OPTIONS, Attack, Search
from aeshield.core.budget import lengths


@dataclass(frozen=True, kw_only=True, config=OPTIONS)
class Square(Attack):
    """Change one random square a query and keep what helps. Squares shrink from `area` of the image to a pixel.

    Unlike the paper's, they shrink smoothly and may hang over the edge. In L2 a square gains a random amount, and the
    whole change is then rescaled.
    """

    uses_gradient: ClassVar[bool] = False
    queries: PositiveInt = 5000
    area: Annotated[float, Field(gt=0, le=1)] = 0.8

    @property
    def moves(self) -> int:
        return self.queries - 1

    def start(self, search: Search) -> Tensor:
        clean = _as_pictures(search.clean)
        stripes = _signs(clean[:, :, :1]).expand_as(clean).reshape(search.clean.shape)
        return search.clean + search.budget.eps * search.budget.along(search.budget.scaled(stripes))

    def move(self, search: Search, step: int) -> Tensor:
        clean, budget, eps = _as_pictures(search.clean), search.budget, search.budget.eps
        pixels = max(self.area * clean.shape[2] * clean.shape[3], 1) ** (1 - (step / self.queries) ** (1 / 3))
        window = _windows(clean, pixels)
        signs = _signs(clean[:, :, :1, :1])
        if budget.norm == "linf":
            push = budget.scaled((2 * eps * signs * window).reshape(search.best.shape))
            # A push that would leave the best point as it is wastes a query, so it goes the other way.
            changes = lengths(search.project(search.best + push) - search.best) > 0
            return torch.addcmul(search.best, push, 2 * changes.to(push.dtype) - 1)
        # In L2 the square gains or loses a random amount, and the rest of the image pays for it.
        amount = torch.randn_like(signs) * eps / math.sqrt(math.prod(clean.shape[1:]))
        offset = torch.addcmul(_as_pictures(budget.unscaled(search.best - search.clean)), window, amount)
        offset *= eps / lengths(offset).clamp_min(torch.finfo(offset.dtype).eps)
        return search.clean + budget.scaled(offset.reshape(search.clean.shape))


def _as_pictures(images: Tensor) -> Tensor:
    """View any batch as (batch, channels, height, width); flat images are one row high."""
    height = images.shape[-2] if images.ndim > 2 else 1
    return images.reshape(len(images), -1, height, images.shape[-1])


def _signs(like: Tensor) -> Tensor:
    return like.new_empty(like.shape).bernoulli_().mul_(2).sub_(1)


def _windows(pictures: Tensor, pixels: float) -> Tensor:
    """Draw a 0/1 mask (batch, 1, height, width) of about `pixels` pixels for each picture."""
    batch, _, height, width = pictures.shape
    side = round(math.sqrt(pixels))
    tall, wide = (side, side) if side <= height else (height, round(pixels / height))

    def band(length: int, size: int) -> Tensor:
        # A band may hang over either edge, so that border pixels are tried as often as the others.
        first = torch.randint(1 - size, length, (batch, 1), device=pictures.device)
        position = torch.arange(length, device=pictures.device) - first
        return ((position >= 0) & (position < size)).to(pictures.dtype)

    return band(height, tall)[:, None, :, None] * band(width, wide)[:, None, None, :]
