"""The fixed list of torch's operations that a saved formula may use, and their arguments as JSON."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Each only computes numbers from numbers. A name counts in every one of torch's modules that has it.
_NAMES = """
    add sub subtract rsub mul multiply div divide true_divide truediv rtruediv rdiv floor_divide floordiv rfloordiv
    radd rmul neg negative positive pow rpow float_power square sqrt rsqrt reciprocal abs absolute sign sgn
    mod rmod remainder fmod floor ceil round trunc frac lerp addcmul hypot exp exp2 expm1 log log2 log10 log1p
    sin cos tan asin acos atan atan2 arcsin arccos arctan arctan2 sinh cosh tanh asinh acosh atanh arcsinh arccosh
    arctanh sinc deg2rad rad2deg erf erfc erfinv sigmoid expit logit relu relu6 leaky_relu elu selu celu gelu silu mish
    softplus softsign hardtanh hardsigmoid logsigmoid log_sigmoid softmax log_softmax logsumexp nan_to_num
    eq ne gt ge lt le greater greater_equal less less_equal not_equal and or xor invert rshift lshift
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not heaviside
    where masked_fill clamp clip clamp_min clamp_max min max amin amax minimum maximum argmin argmax sort argsort topk
    sum mean prod std var median cumsum cumprod diff any all norm vector_norm matrix_norm normalize layer_norm
    matmul rmatmul mm mv bmm dot vdot inner outer kron einsum tensordot linear matrix_exp matrix_power inv solve trace
    conv1d conv2d avg_pool1d avg_pool2d max_pool1d max_pool2d adaptive_avg_pool2d interpolate unfold one_hot
    complex polar real imag conj resolve_conj angle view_as_real view_as_complex fft ifft rfft fft2
    getitem gather index_select index_add scatter take take_along_dim pad diag diag_embed diagonal tril triu block_diag
    stack hstack vstack column_stack cat concat concatenate repeat_interleave swapaxes adjoint unflatten
    atleast_1d atleast_2d broadcast_tensors reshape view squeeze unsqueeze permute transpose
    addmm cross cosine_similarity cdist dist pairwise_distance tanhshrink hardswish threshold glu dropout
    qr svd eigh eigvalsh cholesky det fftshift ifft2 flipud fliplr rot90 bucketize count_nonzero isnan
    detach to type as_tensor long int bool float double
"""
_MODULES = (torch, torch.nn.functional, torch.linalg, torch.special, torch.fft)


@dataclass(frozen=True)
class Numbers:
    """A tensor in a trace: the id of each of its numbers."""

    ids: Tensor
    dtype: torch.dtype

    def __repr__(self) -> str:
        return f"Numbers({tuple(self.ids.shape)}, {self.dtype})"


@dataclass(frozen=True)
class Member:
    """A tensor's method, operator or property. Many of those cannot be found by their own names, as pickle needs it."""

    key: str

    def __call__(self, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        found = getattr(tensor, self.key)
        return found(*args, **kwargs) if callable(found) else found


@cache
def _operations() -> dict[str, Callable[..., Any]]:
    found: dict[str, Callable[..., Any]] = {}
    for name in _NAMES.split():
        found |= {f"Tensor.{key}": Member(key) for key in (name, f"__{name}__") if hasattr(Tensor, key)}
        functions = {f"{module.__name__}.{name}": getattr(module, name, None) for module in _MODULES}
        found |= {key: function for key, function in functions.items() if callable(function)}
    return found


def name_of(function: Callable[..., Any]) -> str:
    for name, listed in _operations().items():
        if listed == function:
            return name
    name = getattr(function, "key", None) or function.__name__
    raise ValueError(
        f"This circuit computes an angle with `{name}`, which is not among the operations that a file may name. "
        "Write it with torch's plain functions, or move that step before the circuit."
    )


def function_of(name: str) -> Callable[..., Any]:
    if name not in _operations():
        raise ValueError(f"This circuit uses {name!r}, which is not among the operations that a file may name.")
    return _operations()[name]


def encoded(value: Any) -> Any:
    """Return an operation's arguments as JSON. What JSON lacks is a mapping of one key, which names its type."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"float": str(value)}
        case complex():
            return {"complex": encoded([value.real, value.imag])}
        case np.generic() | np.ndarray():
            return encoded(value.tolist())
        case list():
            return [encoded(each) for each in value]
        case tuple():
            return {"tuple": encoded(list(value))}
        case dict():
            return {"dict": encoded([*map(list, value.items())])}
        case slice():
            return {"slice": encoded([value.start, value.stop, value.step])}
        case torch.dtype():
            return {"dtype": str(value).removeprefix("torch.")}
        case torch.device():
            return "cpu"
        case Numbers():
            return {"numbers": [value.ids.flatten().tolist(), list(value.ids.shape), encoded(value.dtype)]}
    if value is ...:
        return {"ellipsis": None}
    raise ValueError(f"This circuit computes an angle from a {type(value).__name__}, which a file cannot hold.")


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [decoded(each) for each in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    return _DECODERS[kind](decoded(content))


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "complex": lambda parts: complex(*parts),
    "tuple": tuple,
    "dict": dict,
    "slice": lambda parts: slice(*parts),
    "ellipsis": lambda _: ...,
    "dtype": {name: dtype for name, dtype in vars(torch).items() if isinstance(dtype, torch.dtype)}.__getitem__,
    "numbers": lambda parts: Numbers(torch.tensor(parts[0], dtype=torch.long).view(parts[1]), parts[2]),
}
