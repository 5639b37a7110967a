"""Find out what a function does, by calling it on a stand-in for its input."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from aeshield.certificates.network import Network
from aeshield.certificates.operations import JOINS, RULES, UnknownError, moving
from aeshield.core.torch_modes import is_rounded

_BATCH = 2
_FACTS = {"shape", "ndim", "dtype", "device", "is_cpu", "is_cuda", "requires_grad", "size", "dim", "numel", "len"}
_FACTS |= {"is_floating_point", "is_contiguous"}
_COMMUTED = {"add": "radd", "sub": "rsub", "mul": "rmul", "matmul": "rmatmul"}
_LIKE_ANOTHER = {"view_as", "reshape_as", "to", "type_as"}  # whose second tensor only lends its shape or its type
# Whether torch copies depends on strides and types, so whatever may return a view counts as one.
_VIEWS = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "movedim"}
_VIEWS |= {*_LIKE_ANOTHER, "getitem", "contiguous", "detach", "cpu", "type", "float", "double"}
_CASTS = {"to", "type", "type_as", "float", "double"}
_RETYPING = {*_CASTS, "gt", "ge", "add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "cat"}
_PRODUCTS = {"linear", "matmul", "rmatmul", "mm"}
_FLOATS = (torch.float32, torch.float64)


class Recorder:
    """Adds to a network what functions do, each to the result of the one before."""

    def __init__(self, images: Tensor) -> None:
        self.network = Network(images)
        self._result = _StandIn(self.network, 0, images.new_zeros(_BATCH, *images.shape[1:]))

    def record_(self, function: Callable[[Tensor], Any]) -> None:
        result = function(self._result)
        if not isinstance(result, _StandIn):
            raise UnknownError(f"returns a {type(result).__name__}, and no tensor that it computed from its input")
        if result.current != self.network.last:
            result.node = self.network.add_(moving(lambda values: values), result.current)
        self._result = result


class _StandIn(Tensor):
    """Has the shape of a node's values but holds none, so no branch can depend on them and no other code reads them."""

    def __new__(cls, network: Network, index: int, sample: Tensor, base: "_StandIn | None" = None) -> "_StandIn":
        return Tensor._make_wrapper_subclass(cls, sample.shape, dtype=sample.dtype, device=sample.device)

    def __init__(self, network: Network, index: int, sample: Tensor, base: "_StandIn | None" = None) -> None:
        self.network, self.node, self.sample = network, index, sample
        self.writes: list[int] = base.writes if base is not None else []  # to the memory that views share
        self.seen = len(self.writes)

    @property
    def current(self) -> int:
        if self.seen != len(self.writes):
            raise UnknownError("reads a tensor after changing another view of it in place")
        return self.node

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:  # type: ignore[override]
        raise UnknownError(f"calls {function} from compiled code")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        spelled, args, kwargs = _normalised(function, args, dict(kwargs or {}))
        name, given = spelled.strip("_"), list(_stand_ins([*args, *kwargs.values()]))
        if spelled == "requires_grad_":
            return args[0]
        is_fact = name in _FACTS or (name == "type" and len(args) == 1 and not kwargs)
        if is_fact or (name in _LIKE_ANOTHER and not isinstance(args[0], cls)):
            return function(*_plain(args), **kwargs)
        is_operator = spelled.startswith("__i") and name[1:] in RULES  # such as +=
        is_in_place = is_operator or spelled == f"{name}_" or bool(kwargs.get("inplace"))
        name, first = name[is_operator:], given[0]
        if fault := _fault(name, first, kwargs, is_in_place=is_in_place):
            raise UnknownError(f"calls `{name}` {fault}")
        axes = [axis for axis in (*args[1:], kwargs.get("dim")) if axis is not None]
        if name in ("softmax", "log_softmax") and first.ndim == 2 and axes in ([], [1], [-1]):
            first.network.softmax = name
            return first
        index = _add_steps(name, function, args, kwargs, given[:1] if name in _LIKE_ANOTHER else given, is_in_place)
        if is_in_place:
            first.writes.append(index)
            first.node, first.seen = index, len(first.writes)
            return first
        dtype = function(*_plain(args), **kwargs).dtype if name in _RETYPING else first.dtype
        if dtype not in _FLOATS and name not in (*_VIEWS, "gt", "ge"):
            raise UnknownError(f"calls `{name}` in {dtype}")
        sample = first.sample.new_zeros(_BATCH, *first.network.nodes[index].shape, dtype=dtype)
        return cls(first.network, index, sample, first if name in _VIEWS or "dropout" in name else None)


def _normalised(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[str, list[Any], dict[str, Any]]:
    """Return a call's name, with its input as the first argument."""
    spelled = getattr(function, "__name__", "compiled code")
    args = [*(kwargs.pop(key) for key in ("input", "tensors") if key in kwargs), *args]
    kwargs = {"dim" if key == "axis" else key: value for key, value in kwargs.items()}
    return function.__self__.__name__ if spelled == "__get__" else spelled, args, kwargs


def _fault(name: str, first: _StandIn, kwargs: dict[str, Any], *, is_in_place: bool) -> str | None:
    """Say what puts a call beyond every rule."""
    multiplies = name in _PRODUCTS or name.startswith("conv")
    faults = {
        "after a softmax": first.network.softmax,
        f"in {first.dtype}": first.dtype not in _FLOATS and (is_in_place or name not in (*_VIEWS, "mul", "rmul")),
        "in place": is_in_place and name in _VIEWS,
        "with `out` or `dtype`": name not in _CASTS and any(kwargs.get(key) is not None for key in ("out", "dtype")),
        "under autocast, or where torch.backends allows products in tf32 or bf16": (
            multiplies and is_rounded(first, convolves=name.startswith("conv"))
        ),
    }
    return next(filter(faults.get, faults), None)


def _add_steps(
    name: str, function: Any, args: list[Any], kwargs: dict[str, Any], given: list[_StandIn], is_in_place: bool
) -> int:
    """Find a call's rule, add its steps, and return the last one's node."""
    if len(given) == 1 and name in _COMMUTED and len(args) == 2 and args[1] is given[0] and not is_in_place:
        name, args = _COMMUTED[name], args[::-1]
    is_list = isinstance(args[0], list | tuple)
    rules, operands = JOINS if is_list or len(given) > 1 else RULES, args[0] if is_list else args[: len(given)]
    if name not in rules or list(map(id, operands)) != list(map(id, given)):
        raise UnknownError(f"calls `{name}` on its input")
    sources = [each.current for each in given]
    # A constant may be changed later, so a step keeps a copy. Only BatchNorm's statistics must stay the model's own.
    copies = name != "batch_norm"
    try:
        steps = rules[name](function, *_plain(args, copies), **{k: _plain(v, copies) for k, v in kwargs.items()})
        for step in steps if isinstance(steps, list) else [steps]:
            sources = [given[0].network.add_(step, *sources)]
    except (TypeError, RuntimeError, IndexError, UnknownError) as error:
        fault = str(error) if isinstance(error, UnknownError) else "has arguments that a proof does not know"
        raise UnknownError(f"calls `{name}`, which here {fault}") from None
    return sources[0]


def _stand_ins(values: Sequence[Any]) -> Iterator[_StandIn]:
    for value in values:
        if isinstance(value, _StandIn):
            yield value
        elif isinstance(value, list | tuple):
            yield from _stand_ins(value)


def _plain(value: Any, copies: bool = False) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_plain(each, copies) for each in value)
    if isinstance(value, _StandIn):
        return value.sample
    return value.clone() if copies and isinstance(value, Tensor) else value
