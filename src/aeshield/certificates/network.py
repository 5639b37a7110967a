"""A model's computation as a graph of steps, and the recording of a call that finds it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from aeshield.certificates.operations import JOINS, RULES, UnknownError, moving
from aeshield.certificates.steps import Affine, Box, Learning, Step
from aeshield.core.torch_modes import is_rounded

_BATCH = 2
_FACTS = {"shape", "ndim", "dtype", "device", "is_cpu", "is_cuda", "requires_grad", "size", "dim", "numel", "len"}
_FACTS |= {"is_floating_point", "is_contiguous"}
_COMMUTED = {"add": "radd", "sub": "rsub", "mul": "rmul", "matmul": "rmatmul"}
_LIKE_ANOTHER = ("view_as", "reshape_as", "to", "type_as")
_VIEWS = {
    "view",
    "reshape",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "permute",
    "transpose",
    "movedim",
    "getitem",
}
_VIEWS |= {*_LIKE_ANOTHER, "contiguous", "detach", "cpu", "type", "float", "double"}
_RETYPING = ("to", "type", "type_as", "float", "double", "gt", "ge")
_PRODUCTS = ("linear", "matmul", "rmatmul", "mm", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")
_ORDER_KEEPING = ("softmax", "log_softmax")


class Node(NamedTuple):
    step: Step
    sources: tuple[int, ...]
    shape: torch.Size  # of one image's values


@dataclass
class Network:
    """Node 0 stands for the images, and the last for the outputs. `softmax` names one that comes after them."""

    like: Tensor  # a batch of the inputs
    nodes: list[Node] = field(default_factory=list)
    softmax: str = ""

    def __post_init__(self) -> None:
        self.nodes = self.nodes or [Node(Step(), (), self.like.shape[1:])]
        self._dtype = self.like.dtype

    @property
    def last(self) -> int:
        return len(self.nodes) - 1

    @property
    def affine_from(self) -> int:
        """The node after which only a chain of affine steps is left."""
        index = self.last
        while isinstance(self.nodes[index].step, Affine) and self.nodes[index].sources == (index - 1,):
            index -= 1
        return index

    def add_(self, step: Step, *sources: int) -> int:
        """Add a step, by default on the last node. Two sizes of batch show that it keeps the images apart."""
        sources, shapes = sources or (self.last,), set()
        for count in (_BATCH, _BATCH + 1):
            zeros = [self.like.new_zeros(count, *self.nodes[source].shape) for source in sources]
            with torch.no_grad():
                result = zeros[0] if isinstance(step, Learning) else step.interval(*(Box(z, z) for z in zeros)).centre
            shapes.add(result.shape[1:] if result.shape[:1] == (count,) else None)
        if len(shapes) > 1 or (shape := shapes.pop()) is None:
            raise UnknownError("mixes the images of a batch")
        self.nodes.append(Node(step, sources, shape))
        return self.last

    def record_(self, function: Callable[[Tensor], Any]) -> None:
        """Call a function on a stand-in for the last node, and add what it does."""
        sample = torch.zeros(_BATCH, *self.nodes[-1].shape, dtype=self._dtype, device=self.like.device)
        result = function(_StandIn(self, self.last, sample))
        if not isinstance(result, _StandIn):
            raise UnknownError(f"returns a {type(result).__name__}, and no tensor that it computed from its input")
        if result.current != self.last:
            self.add_(moving(lambda values: values), result.current)
        self._dtype = result.sample.dtype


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
        spelled = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        name, kwargs = spelled.strip("_"), kwargs or {}
        is_in_place = spelled.startswith("__i") and name[1:] in RULES
        name = name[1:] if is_in_place else name
        is_in_place |= spelled == f"{name}_" or bool(kwargs.get("inplace"))
        given = list(_stand_ins([*args, *kwargs.values()]))
        plain = [_plain(arg) for arg in args]
        if name in _FACTS or (name in _LIKE_ANOTHER and not isinstance(args[0], cls)):
            return function(*plain, **kwargs)
        given = given[:1] if name in _LIKE_ANOTHER else given
        first, network = given[0], given[0].network
        if fault := _fault(name, first, kwargs):
            raise UnknownError(f"calls `{name}` {fault}")
        if name in _ORDER_KEEPING and first.ndim == 2 and [*args[1:], kwargs.get("dim")][0] in (1, -1):
            network.softmax = name
            return first
        if len(given) == 1 and name in _COMMUTED and len(args) == 2 and args[1] is first and not is_in_place:
            name, args, plain = _COMMUTED[name], args[::-1], plain[::-1]
        operands = args[0] if args and isinstance(args[0], list | tuple) else args[: len(given)]
        rules = RULES if len(given) == 1 and operands is not args[0] else JOINS
        if name not in rules or list(map(id, operands)) != list(map(id, given)):
            raise UnknownError(f"calls `{name}` on its input")
        sources = [each.current for each in given]
        try:
            steps = rules[name](function, *plain, **kwargs)
            for step in steps if isinstance(steps, list) else [steps]:
                sources = [network.add_(step, *sources)]
        except (TypeError, RuntimeError, UnknownError) as error:
            fault = str(error) if isinstance(error, UnknownError) else "has arguments that a proof does not know"
            raise UnknownError(f"calls `{name}`, which here {fault}") from None
        dtype = function(*plain, **kwargs).dtype if name in _RETYPING else first.dtype
        return first._after(sources[0], name, dtype, is_in_place=is_in_place)

    def _after(self, index: int, name: str, dtype: torch.dtype, *, is_in_place: bool) -> "_StandIn":
        sample = self.sample.new_zeros(_BATCH, *self.network.nodes[index].shape, dtype=dtype)
        if not is_in_place:
            # Whether torch copies depends on strides, so whatever may be a view counts as one.
            return _StandIn(self.network, index, sample, self if name in _VIEWS or "dropout" in name else None)
        if sample.shape != self.sample.shape:
            raise UnknownError(f"changes a tensor's shape in place, with `{name}_`")
        self.writes.append(index)
        self.node, self.seen = index, len(self.writes)
        return self


def _fault(name: str, first: _StandIn, kwargs: dict[str, Any]) -> str | None:
    """Say what puts a call beyond every rule."""
    faults = {
        "after a softmax": first.network.softmax,
        f"in {first.dtype}": first.dtype not in (torch.float32, torch.float64) and name not in _VIEWS,
        "with `out` or `dtype`": name not in _RETYPING and any(kwargs.get(key) is not None for key in ("out", "dtype")),
        "under autocast, or with products rounded to less than float32": name in _PRODUCTS and is_rounded(first),
    }
    return next(filter(faults.get, faults), None)


def _stand_ins(values: Sequence[Any]) -> Iterator[_StandIn]:
    for value in values:
        if isinstance(value, _StandIn):
            yield value
        elif isinstance(value, list | tuple):
            yield from _stand_ins(value)


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.sample if isinstance(value, _StandIn) else value
