"""How far an attacker may move an image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from aeshield.core.model import long_axes

Norm = Literal["linf", "l2"]
Bounds = tuple[Any, Any]  # (low, high): numbers, or arrays with one entry a channel or a feature

UNIT_RANGE = (0.0, 1.0)

_NEWTON_STEPS = 4
OVERSHOOT = 1e-4  # the share by which rounding may lengthen a move: float32 pixels stay below it from eps = 0.001
_MOST_CHANNELS = 4  # where they come last


@dataclass(frozen=True)
class Budget:
    """How far an attacker may move each image.

    Attributes:
        eps: the most that a change may measure, in the images' units.
        norm: `linf` measures a change by its largest value, and `l2` by its length.
        clip: whether examples stay inside `bounds`.
        bounds: the images' (low, high).
        scale: one number a feature or a channel. A change is divided by them before it is measured, so feature i may
            move by `eps * scale[i]`, and 0 fixes it.
    """

    eps: float
    norm: Norm = "linf"
    clip: bool = True
    bounds: Bounds = UNIT_RANGE
    scale: Any = None

    def __post_init__(self) -> None:
        if not 0 <= self.eps < math.inf:
            raise ValueError(f"eps must be a finite number, 0 or more, got {self.eps}.")
        if self.norm not in ("linf", "l2"):
            raise ValueError(f"norm must be 'linf' or 'l2', got {self.norm!r}.")
        object.__setattr__(self, "bounds", as_bounds(self.bounds))
        object.__setattr__(self, "scale", as_scale(self.scale))

    def project(self, candidate: Tensor, *, around: Tensor) -> Tensor:
        """Return the allowed images (batch, …) nearest to `candidate`."""
        if self.norm == "linf":
            return candidate.clamp(*self.box(around))
        wide = widened(around)
        return self.clipped_(moved(around, self.scaled(self._shrink(self.unscaled(candidate - wide), wide))))

    def box(self, around: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and the most (batch, …) that each pixel may become."""
        reach = self.eps if self.scale is None else self.eps * self._shares(widened(around))
        return self.clipped_(moved(around, -reach)), self.clipped_(moved(around, reach))

    def steepest(self, gradient: Tensor) -> Tensor:
        """Return the step of length 1, in this norm, that climbs most; 0 where the gradient is 0."""
        return self.scaled(gradient.sign() if self.norm == "linf" else _unit(self.scaled(gradient)))

    def along(self, offset: Tensor) -> Tensor:
        """Return the step of length 1, in this norm, that follows an offset."""
        return self.scaled(offset.sign() if self.norm == "linf" else _unit(self.unscaled(offset)))

    def scaled(self, offset: Tensor) -> Tensor:
        """Turn an offset (batch, …) in the budget's units into one in the images' units."""
        return offset if self.scale is None else offset * self._shares(offset)

    def unscaled(self, offset: Tensor) -> Tensor:
        """Undo `scaled`. A fixed feature gets 0."""
        return offset if self.scale is None else offset * self._shares(offset).reciprocal().nan_to_num(posinf=0.0)

    def sample(self, around: Tensor) -> Tensor:
        """Draw one point uniformly from each image's ball, and project it."""
        if self.norm == "linf":
            offset = torch.empty_like(around).uniform_(-1, 1)
        else:
            radius = around.new_empty(len(around)).uniform_() ** (1 / math.prod(around.shape[1:]))
            offset = _unit(torch.randn_like(around)) * per_image(radius, around)
        return self.project(around + self.eps * self.scaled(offset), around=around)

    def clipped_(self, images: Tensor) -> Tensor:
        """Cut images to the bounds, in place, unless this budget lets them leave."""
        return images.clamp_(*limits(self.bounds, images)) if self.clip else images

    def _shares(self, like: Tensor) -> Tensor:
        return torch.as_tensor(_spread((self.scale,), like.shape[1:], "scale")[0]).to(like)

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
            room = self.unscaled((offset.sign() / tiny).clamp(low - around, high - around)).square().flatten(1)
            for _ in range(_NEWTON_STEPS):
                wanted = share * squares
                unspent = self.eps**2 - torch.minimum(wanted, room).sum(dim=1, keepdim=True)
                slope = (room - wanted).gt_(0).mul_(squares).sum(dim=1, keepdim=True)
                share = (share + unspent.clamp_min(0) / slope.clamp_min(tiny)).clamp_max(1)
        return offset * per_image(share.sqrt(), offset)


def as_bounds(bounds: Bounds) -> Bounds:
    """Check (low, high), and return two numbers, or two nested tuples of one shape."""
    rule = "bounds must be (low, high) with low < high: two numbers, or arrays with one entry a channel or a feature"
    try:
        sides = (np.array(side.tolist() if hasattr(side, "tolist") else side, dtype=float) for side in bounds)
        low, high = np.broadcast_arrays(*sides)
    except (TypeError, ValueError):
        raise ValueError(f"{rule}; got {bounds!r}.") from None
    if not ((low <= high).all() and (low < high).any()):  # a single feature may be constant
        raise ValueError(f"{rule}; got {bounds!r}.")
    return (low.item(), high.item()) if low.size == 1 else (_nested(low.tolist()), _nested(high.tolist()))


def as_scale(scale: Any, columns: Sequence[Any] | None = None) -> Any:
    """Check a scale, and return it as nested tuples. A mapping or a series goes by `columns`; what it lacks gets 1."""
    if scale is None:
        return None
    if hasattr(scale, "keys") and (columns or isinstance(scale, Mapping)):
        if unknown := [name for name in scale.keys() if name not in (columns or ())]:  # noqa: SIM118
            known = f"the features are {list(columns)}" if columns else "these features have no names, so give a list"
            raise ValueError(f"scale names {unknown[0]!r}, and {known}.")
        scale = [scale.get(name, 1.0) for name in columns or ()]
    rule = "scale must be finite numbers of 0 or more, one a feature or a channel"
    try:
        shares = np.array(scale.tolist() if hasattr(scale, "tolist") else scale, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{rule}; got {scale!r}.") from None
    if not (shares.ndim and shares.size and np.isfinite(shares).all() and (shares >= 0).all()):
        raise ValueError(f"{rule}; got {scale!r}.")
    return _nested(shares.tolist())


def limits(bounds: Bounds, images: Tensor) -> tuple[Any, Any]:
    """Return checked bounds as two numbers, or as two tensors in the shape of one of `images`."""
    if not isinstance(bounds[0], tuple):
        return bounds
    low, high = torch.as_tensor(_spread(bounds, images.shape[1:], "bounds")).to(images)
    return low, high


def moved(around: Tensor, offset: Tensor | float) -> Tensor:
    """Add an offset, and round towards `around` wherever the nearest float would lie farther than that."""
    wide = widened(around)
    nearest = (wide + offset).to(around.dtype)
    is_too_far = (nearest - wide).abs_() > (1 + OVERSHOOT) * torch.as_tensor(offset, dtype=wide.dtype).abs()
    return torch.where(is_too_far, nearest.nextafter(around), nearest)


def widened(images: Tensor) -> Tensor:
    """Return images in float32 at least."""
    return images.to(torch.promote_types(images.dtype, torch.float32))


@lru_cache(maxsize=4)
def _spread(arrays: tuple[Any, ...], shape: tuple[int, ...], name: str) -> np.ndarray:
    """Give each value of an image its entry of each array, as (arrays, *shape)."""
    sides = np.array(arrays)
    given, size = sides.shape[1:], sides[0].size
    if size == math.prod(shape) and (1 in (len(given), len(shape)) or long_axes(given) == long_axes(shape)):
        return sides.reshape(-1, *shape)
    if len(given) == 1 and len(shape) == 3 and (size == shape[0]) != (size == shape[2] <= _MOST_CHANNELS):
        given = (size, 1, 1) if size == shape[0] else (1, 1, size)
    given = given[1:] if len(given) > len(shape) and given[0] == 1 else given
    if len(given) != len(shape) or any(length not in (1, full) for length, full in zip(given, shape, strict=True)):
        raise ValueError(
            f"{name} of shape {given} would be for {size} features, but the images have shape {tuple(shape)}. "
            "For each channel's, give them the shape (channels, 1, 1)."
        )
    return np.broadcast_to(sides.reshape(-1, *given), (len(sides), *shape)).copy()


def _unit(offset: Tensor) -> Tensor:
    # Dividing by the largest entry first keeps the squares of a vanishing gradient from underflowing.
    largest = per_image(offset.flatten(1).abs().amax(dim=1), offset)
    scaled = offset / largest.masked_fill(largest == 0, 1)
    return scaled / lengths(scaled).clamp_min(1)


def _nested(values: Any) -> Any:
    return tuple(map(_nested, values)) if isinstance(values, list) else values


def per_image(values: Tensor, images: Tensor) -> Tensor:
    """Shape one value an image so that it broadcasts against `images`."""
    return values.reshape(len(images), *[1] * (images.ndim - 1))


def lengths(images: Tensor) -> Tensor:
    """Return each image's L2 length, shaped to broadcast against `images`."""
    return per_image(torch.linalg.vector_norm(images.flatten(1), dim=1), images)
