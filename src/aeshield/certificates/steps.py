"""The steps that a network is made of, and what each does to a box of inputs and to a linear bound on its outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

UNIT = 2.0**-24  # float32 rounds a result by at most this share
_UNDERFLOW = 1e-30
_FUNCTION_ERROR = 16 * UNIT  # torch's sigmoid, tanh and the like are off by a few units


class Box(NamedTuple):
    """Each value (batch, …) lies within `radius` of `centre`."""

    centre: Tensor
    radius: Tensor

    @classmethod
    def between(cls, low: Tensor, high: Tensor) -> Self:
        centre = torch.lerp(low, high, 0.5)
        return cls(centre, high - centre)

    @property
    def ends(self) -> tuple[Tensor, Tensor]:
        return self.centre - self.radius, self.centre + self.radius

    @property
    def size(self) -> Tensor:
        """The largest absolute value that each may have."""
        return self.centre.abs() + self.radius

    def rows(self, rows: Tensor) -> Self:
        return type(self)(self.centre[rows], self.radius[rows])

    def least(self, weights: Tensor) -> Tensor:
        """Return the least values (batch, bounds) of the sums with these weights (batch, bounds, …)."""
        return dot(weights, self.centre) - dot(weights.abs(), self.radius)


def dot(weights: Tensor, values: Tensor) -> Tensor:
    """Sum values (batch, …) with each of their weights (batch, bounds, …), to (batch, bounds)."""
    return (flat(weights, 2) @ flat(values)[:, :, None])[:, :, 0]


def flat(values: Tensor, start: int = 1) -> Tensor:
    """Flatten from an axis on, also where an image has a single value and so no axis of its own."""
    return values[..., None].flatten(start)


class Step:
    """A function of each image's values in one or more earlier steps, as exact arithmetic would compute it."""

    mixes = False  # whether an output may depend on several inputs, so that a box around the outputs is loose

    def interval(self, *boxes: Box) -> Box:
        """Return a box that holds the outputs of all inputs in these boxes."""
        raise NotImplementedError

    def rounding(self, *boxes: Box) -> Tensor | None:
        """Return how far float32 may be from the exact outputs, or None if it is exact."""
        return None

    def backward(self, weights: Tensor, boxes: Sequence[Box], tilt: Tensor | None) -> tuple[Sequence[Tensor], Tensor]:
        """Bound weighted sums of the outputs from below: return weights for the inputs, if any, and a constant."""
        raise NotImplementedError


@dataclass(frozen=True)
class Affine(Step):
    """`linear` + `offset`. `spread` is `linear` with the absolute value of each weight.

    An output is a float32 sum of at most `terms` roundings, over an offset of at most `offset_size`.
    """

    linear: Callable[..., Tensor]
    spread: Callable[..., Tensor]
    offset: Tensor | None = None
    terms: int = 0
    mixes: bool = False
    offset_size: Tensor | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        outputs = self.linear(*inputs)
        return outputs if self.offset is None else outputs + self.offset.to(outputs)

    def interval(self, *boxes: Box) -> Box:
        centres, radii = zip(*boxes, strict=True)
        return Box(self(*centres), self.spread(*radii))

    def rounding(self, *boxes: Box) -> Tensor | None:
        """Higham's bound, which holds for any order of the sum."""
        if not self.terms:
            return None
        total = self.spread(*(box.size for box in boxes))
        if self.offset is not None:
            total = total + (self.offset.abs() if self.offset_size is None else self.offset_size).to(total)
        return total * (self.terms * UNIT / max(1 - self.terms * UNIT, UNIT)) + _UNDERFLOW

    def backward(self, weights: Tensor, boxes: Sequence[Box], tilt: Tensor | None) -> tuple[Sequence[Tensor], Tensor]:
        rows, is_tracked = weights.flatten(0, 1), torch.is_grad_enabled()
        with torch.enable_grad():
            zeros = [rows.new_zeros(len(rows), *box.centre.shape[1:]).requires_grad_() for box in boxes]
            earlier = torch.autograd.grad(self.linear(*zeros), zeros, rows, create_graph=is_tracked)
        offset = rows.new_zeros(()) if self.offset is None else self.offset.to(rows)
        constant = flat(weights, 2) @ offset.expand(1, *rows.shape[1:]).flatten()
        return [each.unflatten(0, weights.shape[:2]) for each in earlier], constant


@dataclass(frozen=True)
class Activation(Step):
    """A continuous `function` of each value, which rises, or falls until its `dip` and then rises.

    `turns` maps slopes to all the points at which the function less a line of that slope may have an extreme. Without
    it, the bounds are level. A ReLU, whose `leak` is not None, is bounded from below by a line through 0 of any slope
    between that and 1.
    """

    function: Callable[[Tensor], Tensor]
    turns: Callable[[Tensor], Sequence[Tensor]] | None = None
    dip: float | None = None
    leak: float | None = None

    def interval(self, *boxes: Box) -> Box:
        low, high = boxes[0].ends
        first, last = self.function(low), self.function(high)
        if self.dip is None:
            return Box.between(first, last)
        return Box.between(self.function(low.clamp_min(self.dip).minimum(high)), first.maximum(last))

    def rounding(self, *boxes: Box) -> Tensor | None:
        return None if self.leak == 0 else _FUNCTION_ERROR * (boxes[0].size + self.interval(*boxes).size) + _UNDERFLOW

    def backward(self, weights: Tensor, boxes: Sequence[Box], tilt: Tensor | None) -> tuple[Sequence[Tensor], Tensor]:
        """`tilt` (batch, bounds, …) turns a ReLU's lower line away from the usual choice, the one of least area."""
        if self.turns is None:
            return [], self.interval(*boxes).least(weights)
        low, high = boxes[0].ends
        slope = ((self.function(high) - self.function(low)) / (high - low)).nan_to_num(0.0, 0.0, 0.0)
        points = torch.stack([low, high, *(turn.nan_to_num().clamp(low, high) for turn in self.turns(slope))])
        under, over = (self.function(points) - slope * points).aminmax(dim=0)
        rising, falling = weights.clamp_min(0), weights.clamp_max(0)
        if self.leak is None:
            return [weights * slope[:, None]], dot(rising, under) + dot(falling, over)
        share = (high > -low).to(low)[:, None]
        if tilt is not None:
            share = share + (1 - 2 * share) * tilt * ((low < 0) & (high > 0))[:, None]
        return [rising * (self.leak + (1 - self.leak) * share) + falling * slope[:, None]], dot(falling, over)


@dataclass(frozen=True)
class Stairs(Step):
    """A `function` of each value that rises in jumps, such as rounding or a comparison."""

    function: Callable[[Tensor], Tensor]

    def interval(self, *boxes: Box) -> Box:
        # The model compares with a float32 copy of its threshold, which may lie on the other side of a value.
        centre, radius = boxes[0].centre, boxes[0].radius + 2 * UNIT * boxes[0].size
        return Box.between(*(self.function(end).to(centre.dtype) for end in Box(centre, radius).ends))

    def backward(self, weights: Tensor, boxes: Sequence[Box], tilt: Tensor | None) -> tuple[Sequence[Tensor], Tensor]:
        return [], self.interval(*boxes).least(weights)


class Largest(Step):
    """The largest value along the last axis."""

    mixes = True

    def interval(self, *boxes: Box) -> Box:
        return Box.between(*(end.amax(-1) for end in boxes[0].ends))

    def backward(self, weights: Tensor, boxes: Sequence[Box], tilt: Tensor | None) -> tuple[Sequence[Tensor], Tensor]:
        """It is at least the favourite, and at most that plus a `gap`, or else the highest end of all."""
        low, high = boxes[0].ends
        floor, place = low.max(-1, keepdim=True)
        favourite = torch.zeros_like(low).scatter_(-1, place, 1)
        gap = (high.where(favourite == 0, floor) - floor).amax(-1).clamp_min(0)
        follows = (boxes[0].centre * favourite).sum(-1) + gap <= high.amax(-1)
        passed = weights.where((weights > 0) | follows[:, None], 0)
        return [passed[..., None] * favourite[:, None]], dot(weights.clamp_max(0), gap.where(follows, high.amax(-1)))


@dataclass(frozen=True)
class Learning(Step):
    """BatchNorm in training. It takes its statistics from the boxes' centres, which saves a pass of the clean batch."""

    running: tuple[Tensor | None, Tensor | None]
    weight: Tensor
    bias: Tensor
    momentum: float
    eps: float

    def interval(self, *boxes: Box) -> Box:
        centre, radius = boxes[0]
        centre, scale = _Standardised.apply(centre, self.weight, self.bias, self)
        return Box(centre, radius * by_channel((self.weight * scale).abs(), centre))


def by_channel(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value a channel so that it broadcasts against (batch, channels, …)."""
    return values.view(-1, *[1] * (like.ndim - 2))


class _Standardised(torch.autograd.Function):
    """torch's fused BatchNorm, which also returns 1 / deviation. Its own passes no gradient through that."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor, step: Learning) -> tuple[Tensor, Tensor]:
        outputs, mean, scale = torch.native_batch_norm(
            values, weight, bias, *step.running, True, step.momentum, step.eps
        )
        ctx.save_for_backward(values, weight, mean, scale)
        ctx.eps = step.eps
        return outputs, scale.clone()

    @staticmethod
    def backward(ctx: Any, of_outputs: Tensor, of_scale: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        values, weight, mean, scale = ctx.saved_tensors
        of_values, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
            of_outputs, values, weight, None, None, mean, scale, True, ctx.eps, [True] * 3
        )
        pull = -of_scale * scale**3 * (len(mean) / values.numel())
        return of_values.addcmul_(values - by_channel(mean, values), by_channel(pull, values)), of_weight, of_bias, None
