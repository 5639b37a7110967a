"""The operations of torch that a proof knows, each as the steps that it takes.

A rule gets the function and the arguments of one call, in which all that depends on the images is a sample of zeros.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from aeshield.certificates.steps import Activation, Affine, Largest, Learning, Stairs, Step, by_channel
from aeshield.core.layers import matmul

Rule = Callable[..., Step | list[Step]]
Function = Callable[..., Tensor]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}
JOINS: dict[str, Rule] = {}  # for calls with several arguments that depend on the images

_GELU_DIPS = {"none": -0.7517915247, "tanh": -0.7524614221}
_MOST_WEIGHTS = 2**24
_SILU_DIP = -1.2784645428


class UnknownError(ValueError):
    """A model does something that no rule covers."""


def _rule(names: str, table: dict[str, Rule] = RULES) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        table.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise UnknownError(otherwise)


def weighted(apply: Function, weight: Tensor, offset: Tensor | None = None, **fields: Any) -> Affine:
    """Make a step of `apply(inputs, weight)`, which must only add products of one input and one weight."""
    size = weight.abs()
    return Affine(lambda x: apply(x, weight.to(x)), lambda x: apply(x, size.to(x)), offset, **fields)


def moving(apply: Function, **fields: Any) -> Affine:
    """Make a step of a linear function that has no negative weight."""
    return Affine(apply, apply, **fields)


def _constant(value: Any) -> Tensor:
    is_float = isinstance(value, Tensor) and value.is_floating_point()
    return value if is_float else torch.as_tensor(value, dtype=torch.float64)


# ---- Moving values about


@_rule("view reshape view_as reshape_as flatten unflatten squeeze unsqueeze")
def _reshape(function: Function, x: Tensor, /, *args: Any, **kwargs: Any) -> Step:
    result = function(x, *args, **kwargs)
    _require(result.dtype == x.dtype and result.shape[:1] == x.shape[:1], "folds the batch into another axis")
    return moving(lambda values: values.reshape(len(values), *result.shape[1:]))


@_rule("contiguous clone detach cpu to type type_as float double")
def _copy(function: Function, x: Tensor, /, *args: Any, **kwargs: Any) -> Step:
    result = function(x, *args, **kwargs)
    _require(result.dtype in (torch.float32, torch.float64), f"computes in {result.dtype}")
    _require(result.device == x.device, "moves to another device")
    return moving(lambda values: values, terms=int(function.__name__ in ("to", "type", "type_as", "float")))


@_rule("dropout dropout1d dropout2d dropout3d alpha_dropout")
def _dropout(function: Function, x: Tensor, /, p: float, training: bool, inplace: bool = False) -> Step:
    _require(not (training and p), "drops values at random")
    return moving(lambda values: values)


@_rule("permute transpose movedim pixel_shuffle pixel_unshuffle")
def _rearrange(function: Function, x: Tensor, /, *args: Any, **kwargs: Any) -> Step:
    return moving(lambda values: function(values, *args, **kwargs))


@_rule("getitem")
def _slice(function: Function, x: Tensor, index: Any, /) -> Step:
    parts = index if isinstance(index, tuple) else (index,)
    _require(all(part is None or type(part) in (int, slice, type(...)) for part in parts), "indexes with an array")
    named = sum(type(part) in (int, slice) for part in parts)
    _require(parts[0] == slice(None) or (parts[0] is ... and named < x.ndim), "picks among the images")
    return moving(lambda values: values[index])


@_rule("pad")
def _pad(function: Function, x: Tensor, /, pad: Any, mode: str = "constant", value: float | None = None) -> Step:
    border = functional.pad(torch.zeros_like(x[:1], dtype=torch.float32), pad, mode, value)
    return moving(lambda values: functional.pad(values, pad, mode), offset=border if value else None, terms=bool(value))


@_rule("cat concat concatenate", JOINS)
def _cat(function: Function, parts: list[Tensor], /, dim: int = 0) -> Step:
    return moving(lambda *values: torch.cat(values, dim))


# ---- Sums and products


@_rule("mean sum avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d")
def _average(function: Function, x: Tensor, /, *args: Any, **kwargs: Any) -> Step:
    _require(function(torch.ones_like(x), *args, **kwargs).min() >= 0, "has a negative divisor")
    terms = 2 + (math.prod(x.shape[2:]) if "pool" in function.__name__ and x.ndim > 3 else x[0].numel())
    return moving(lambda values: function(values, *args, **kwargs), terms=terms, mixes=True)


@_rule("interpolate")
def _interpolate(function: Function, x: Tensor, /, *args: Any, **kwargs: Any) -> Step:
    """Which pixels it reads depends on how its own dtype rounds, so its matrix is read off in that dtype."""
    sides, count = function(x, *args, **kwargs).shape[2:], math.prod(x.shape[2:])
    _require(count * max(count, sides.numel()) <= _MOST_WEIGHTS, "resizes too many pixels")
    matrix = function(torch.eye(count).to(x).view(count, 1, *x.shape[2:]), *args, **kwargs).flatten(1)
    step = weighted(lambda values, m: (values.flatten(2) @ m).unflatten(2, sides), matrix, terms=count + 8, mixes=True)
    probe = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x)
    for laid_out in (probe, probe.movedim(1, -1).contiguous().movedim(-1, 1)):
        is_same = torch.allclose(function(laid_out, *args, **kwargs), step(probe), atol=1e-5)
        _require(is_same, "reads other pixels in another memory layout")
    return step


@_rule("linear")
def _linear(function: Function, x: Tensor, /, weight: Tensor, bias: Tensor | None = None) -> Step:
    def apply(values: Tensor, matrix: Tensor) -> Tensor:
        return matmul(values, matrix.T) if values.ndim == 2 else values @ matrix.T

    _require(weight.ndim == 2, "has a weight that is no matrix")
    return weighted(apply, weight, bias, terms=weight.shape[-1] + 1, mixes=True)


@_rule("matmul mm")
def _times_matrix(function: Function, x: Tensor, matrix: Tensor, /) -> Step:
    _require(matrix.ndim == 2, "multiplies by an array that is no matrix")
    return _linear(function, x, matrix.T)


@_rule("rmatmul")
def _matrix_times(function: Function, x: Tensor, matrix: Tensor, /) -> Step:
    _require(matrix.ndim == 2 < x.ndim, "multiplies along the batch")
    return weighted(lambda values, left: left @ values, matrix, terms=matrix.shape[1], mixes=True)


@_rule("conv1d conv2d conv_transpose1d conv_transpose2d")
def _convolve(
    function: Function, x: Tensor, /, weight: Tensor, bias: Tensor | None = None, *args: Any, **kw: Any
) -> Step:
    _require(x.ndim == weight.ndim, "takes the batch for channels")
    # A processor's convolutions are fastest with the channels last.
    layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format

    def apply(values: Tensor, kernel: Tensor) -> Tensor:
        return function(values, kernel.clone(memory_format=layout), None, *args, **kw).contiguous(memory_format=layout)

    terms = x.shape[1] * math.prod(weight.shape[2:]) + 1
    return weighted(apply, weight, None if bias is None else by_channel(bias, x), terms=terms, mixes=True)


@_rule("batch_norm")
def _batch_norm(function: Function, x: Tensor, mean: Any, variance: Any, /, **known: Any) -> Step:
    weight = x.new_ones(x.shape[1]) if known["weight"] is None else known["weight"]
    bias = x.new_zeros(x.shape[1]) if known["bias"] is None else known["bias"]
    if known["training"]:
        return Learning((mean, variance), weight, bias, known["momentum"], known["eps"])
    scale = weight.double() / (variance.double() + known["eps"]).sqrt()
    scale, shift, bias = (by_channel(each, x) for each in (scale, mean * scale, bias))
    return weighted(torch.mul, scale, bias - shift, terms=12, offset_size=bias.abs() + shift.abs())


def _scaled(x: Tensor, factor: Any, offset: Any = None) -> Step:
    """Return x × factor + offset, where either may give the result more values than x has."""
    shifts = None if offset is None else _constant(offset)
    factor = _constant(factor) if shifts is None else factor * torch.ones_like(shifts)
    _require(factor.ndim < x.ndim or len(factor) == 1, "has a constant with an axis for the batch")
    return weighted(torch.mul, factor, shifts, terms=3)


RULES.update(
    add=lambda function, x, other, /: _scaled(x, 1, other),
    sub=lambda function, x, other, /: _scaled(x, 1, -_constant(other)),
    rsub=lambda function, x, other, /: _scaled(x, -1, other),
    mul=lambda function, x, other, /: _scaled(x, other),
    div=lambda function, x, other, /: _scaled(x, 1 / _constant(other).double()),
    neg=lambda function, x, /: _scaled(x, -1),
)
RULES.update(radd=RULES["add"], rmul=RULES["mul"], truediv=RULES["div"])
JOINS.update(
    add=lambda function, x, other, /: Affine(torch.add, torch.add, terms=1, mixes=True),
    sub=lambda function, x, other, /: Affine(torch.sub, torch.add, terms=1, mixes=True),
)


# ---- What is not linear


@_rule("relu")
def _relu(function: Function, x: Tensor, /, inplace: bool = False) -> Step:
    return Activation(torch.relu, lambda slope: [0 * slope], leak=0)


@_rule("leaky_relu")
def _leaky_relu(function: Function, x: Tensor, /, negative_slope: float = 0.01, inplace: bool = False) -> Step:
    _require(0 <= negative_slope <= 1, "has a slope outside [0, 1]")
    leaky = partial(functional.leaky_relu, negative_slope=negative_slope)
    return Activation(leaky, lambda slope: [0 * slope], leak=negative_slope)


@_rule("clamp clip")
def _clamp(function: Function, x: Tensor, /, min: float | None = None, max: float | None = None) -> Step:
    ends = [end for end in (min, max) if end is not None]
    _require(not any(isinstance(end, Tensor) for end in ends), "clamps to an array")
    return Activation(lambda values: values.clamp(min, max), lambda slope: [0 * slope + end for end in ends])


RULES.update(
    hardtanh=lambda function, x, /, min_val=-1.0, max_val=1.0, inplace=False: _clamp(function, x, min_val, max_val),
    relu6=lambda function, x, /, inplace=False: _clamp(function, x, 0, 6),
    clamp_min=lambda function, x, /, min: _clamp(function, x, min),
    clamp_max=lambda function, x, /, max: _clamp(function, x, None, max),
    gelu=lambda function, x, /, approximate="none": Activation(
        partial(functional.gelu, approximate=approximate), dip=_GELU_DIPS[approximate]
    ),
    silu=lambda function, x, /, inplace=False: Activation(functional.silu, dip=_SILU_DIP),
)


def _tanh_turns(slope: Tensor) -> list[Tensor]:
    """Its derivative is 1 / cosh²."""
    turn = slope.clamp(0, 1).rsqrt().acosh()
    return [-turn, turn]


@_rule("tanh")
def _tanh(function: Function, x: Tensor, /) -> Step:
    return Activation(torch.tanh, _tanh_turns)


@_rule("sigmoid")
def _sigmoid(function: Function, x: Tensor, /) -> Step:
    return Activation(torch.sigmoid, lambda slope: [2 * turn for turn in _tanh_turns(4 * slope)])


@_rule("elu")
def _elu(function: Function, x: Tensor, /, alpha: float = 1.0, *, inplace: bool = False) -> Step:
    _require(0 < alpha <= 1, "has an alpha outside (0, 1]")
    return Activation(partial(functional.elu, alpha=alpha), lambda slope: [0 * slope, (slope / alpha).log()])


@_rule("softplus")
def _softplus(function: Function, x: Tensor, /, beta: float = 1.0, threshold: float = 20.0) -> Step:
    _require(beta >= 0.1 and threshold >= 20, "has a beta under 0.1 or a threshold under 20")
    return Activation(partial(functional.softplus, beta=beta), lambda slope: [slope.clamp(0, 1).logit() / beta])


@_rule("round floor ceil sign")
def _round(function: Function, x: Tensor, /) -> Step:
    return Stairs(getattr(torch, function.__name__.rstrip("_")))


@_rule("gt ge")
def _compare(function: Function, x: Tensor, other: Any, /) -> Step:
    compare = getattr(torch, function.__name__.strip("_"))
    return Stairs(lambda values: compare(values, _constant(other).to(values)))


@_rule("max_pool1d max_pool2d")
def _max_pool(
    function: Function,
    x: Tensor,
    /,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> list[Step]:
    n_axes = 1 if "1d" in function.__name__ else 2
    sizes, strides, pads, gaps = (
        torch.tensor(each).expand(n_axes).tolist() for each in (kernel_size, stride or kernel_size, padding, dilation)
    )
    _require(max(gaps) == 1 and not (ceil_mode or return_indices), "has dilation, ceil_mode or return_indices")

    def windows(values: Tensor) -> Tensor:
        # A copy of the border is in the window already, so it does not change the largest.
        values = functional.pad(values, [pad for pad in reversed(pads) for _ in range(2)], "replicate")
        for size, step in zip(sizes, strides, strict=True):
            values = values.unfold(-n_axes, size, step)
        return values.flatten(-n_axes)

    return [moving(windows), Largest()]
