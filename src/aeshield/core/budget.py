"""How far an attacker may move an image."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import torch
from torch import Tensor

Norm = Literal["linf", "l2"]
Limit = float | tuple[float, ...]  # one for all features, or one for each
Bounds = tuple[Any, Any]  # (low, high) as a caller gives them: numbers, or arrays with one entry a feature

UNIT_RANGE = (0.0, 1.0)

_NEWTON_STEPS = 4


@dataclass(frozen=True)
class Budget:
    """A ball of radius `eps` around each image, cut to `bounds` unless `clip` is false."""

    eps: float
    norm: Norm = "linf"
    clip: bool = True
    bounds: Bounds = UNIT_RANGE

    def __post_init__(self) -> None:
        if not 0 <= self.eps < math.inf:
            raise ValueError(f"eps must be a finite number, 0 or more, got {self.eps}.")
        if self.norm not in ("linf", "l2"):
            raise ValueError(f"norm must be 'linf' or 'l2', got {self.norm!r}.")
        object.__setattr__(self, "bounds", as_bounds(self.bounds))

    def project(self, candidate: Tensor, *, around: Tensor) -> Tensor:
        """Return the allowed images (batch, …) nearest to `candidate`."""
        if self.norm == "linf":
            return candidate.clamp(*self.box(around))
        return self._clipped_(around + self._shrink(candidate - around, around))

    def box(self, around: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and the most (batch, …) that each pixel may become."""
        return self._clipped_(around - self.eps), self._clipped_(around + self.eps)

    def steepest(self, gradient: Tensor) -> Tensor:
        """Return the step of length 1, in this norm, that climbs most; 0 where the gradient is 0."""
        if self.norm == "linf":
            return gradient.sign()
        # Dividing by the largest entry first keeps the squares of a vanishing gradient from underflowing.
        largest = per_image(gradient.flatten(1).abs().amax(dim=1), gradient)
        scaled = gradient / largest.masked_fill(largest == 0, 1)
        return scaled / lengths(scaled).clamp_min(1)

    def sample(self, around: Tensor) -> Tensor:
        """Draw one point uniformly from each image's ball, and project it."""
        if self.norm == "linf":
            offset = torch.empty_like(around).uniform_(-1, 1)
        else:
            radius = around.new_empty(len(around)).uniform_() ** (1 / math.prod(around.shape[1:]))
            offset = self.steepest(torch.randn_like(around)) * per_image(radius, around)
        return self.project(around + self.eps * offset, around=around)

    def _clipped_(self, images: Tensor) -> Tensor:
        return images.clamp_(*limits(self.bounds, images)) if self.clip else images

    def _shrink(self, offset: Tensor, around: Tensor) -> Tensor:
        """Scale `offset` down until what is left of it after clipping has L2 length eps."""
        squares = offset.square().flatten(1)
        tiny = torch.finfo(offset.dtype).tiny
        share = (self.eps**2 / squares.sum(dim=1, keepdim=True).clamp_min(tiny)).clamp_max(1)
        if self.clip:
            # Scaling and then clipping would waste the budget on pixels that are at a bound. The clipped
            # length² is concave in `share`, so Newton's steps from below never leave the ball.
            low, high = limits(self.bounds, around)
            # Arithmetic in place of `where` and of masks, which take many times as long.
            room = (offset.sign() / tiny).clamp(low - around, high - around).square().flatten(1)
            for _ in range(_NEWTON_STEPS):
                wanted = share * squares
                unspent = self.eps**2 - torch.minimum(wanted, room).sum(dim=1, keepdim=True)
                slope = (room - wanted).gt_(0).mul_(squares).sum(dim=1, keepdim=True)
                share = (share + unspent.clamp_min(0) / slope.clamp_min(tiny)).clamp_max(1)
        return offset * per_image(share.sqrt(), offset)


def as_bounds(bounds: Bounds) -> tuple[Limit, Limit]:
    """Check (low, high), and return two numbers, or two tuples with one number a feature."""
    rule = "bounds must be (low, high) with low < high: two numbers, or two arrays with one entry a feature"
    try:
        low, high = torch.broadcast_tensors(*(torch.as_tensor(side, dtype=torch.float64) for side in bounds))
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{rule}; got {bounds!r}.") from None
    if not ((low <= high).all() and (low < high).any()):  # a single feature may be constant
        raise ValueError(f"{rule}; got {bounds!r}.")
    if low.numel() == 1:
        return low.item(), high.item()
    return tuple(low.flatten().tolist()), tuple(high.flatten().tolist())


def limits(bounds: tuple[Limit, Limit], images: Tensor) -> tuple[Any, Any]:
    """Return checked bounds as two numbers, or as two tensors in the shape of one of `images`."""
    low, high = bounds
    if not isinstance(low, tuple):
        return low, high
    if len(low) != images.shape[1:].numel():
        raise ValueError(f"bounds are for {len(low)} features, but the images have shape {tuple(images.shape[1:])}.")
    low_each, high_each = _table(bounds).to(images).view(2, *images.shape[1:])
    return low_each, high_each


@lru_cache(maxsize=4)
def _table(bounds: tuple[Limit, Limit]) -> Tensor:
    return torch.tensor(bounds, dtype=torch.float64)


def per_image(values: Tensor, images: Tensor) -> Tensor:
    """Shape one value an image so that it broadcasts against `images`."""
    return values.reshape(len(images), *[1] * (images.ndim - 1))


def lengths(images: Tensor) -> Tensor:
    """Return each image's L2 length, shaped to broadcast against `images`."""
    return per_image(torch.linalg.vector_norm(images.flatten(1), dim=1), images)
