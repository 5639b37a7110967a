"""Record, number by number, how a user's function computes its angles from one input and the weights."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from aeshield.quantum.imported.formula import Call, Source
from aeshield.quantum.imported.operations import Member, Numbers

# These only move numbers about, so they are applied to the numbers' ids and cost nothing later.
_MOVES = {
    *("__getitem__", "select", "narrow", "unbind", "split", "chunk", "flip", "roll", "repeat", "tile", "clone"),
    *("reshape", "view", "flatten", "ravel", "squeeze", "unsqueeze", "expand", "broadcast_to", "contiguous"),
    *("T", "mT", "t", "transpose", "permute", "movedim", "moveaxis", "stack", "hstack", "cat", "concatenate"),
}
_CASTS = {"to", "type", "type_as", "as_tensor", "cpu", "float", "double"}
_LIKE_ANOTHER = {"expand_as": Tensor.expand, "view_as": Tensor.view, "reshape_as": Tensor.reshape}
_BLIND = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_tensor"}
_ARITHMETIC = {"add", "sub", "mul", "div", "__rsub__", "__rdiv__", "__rtruediv__"}
_ESCAPES = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__", "__complex__"}
_LIBRARIES = {"pennylane", "autoray", "numpy", "aeshield"}  # they look at values only to check them


class Tracer(TorchFunctionMode):
    """While it is active, every number that comes from a watched tensor has an id, and every operation is noted."""

    def __init__(self) -> None:
        super().__init__()
        self.sources: list[Source] = []
        self.calls: list[Call] = []
        self._ids: dict[int, tuple[Tensor, Tensor]] = {}  # the tensor is kept, or Python would reuse its id
        self._count, self._paused = 0, False

    def watch(self, tensor: Tensor, name: str | None) -> None:
        """Trace a weight of this name, or the input, which has none."""
        self.sources.append(Source(self._number(tensor), name, None))

    def is_traced(self, value: Any) -> bool:
        return any(id(leaf) in self._ids for leaf in tree_leaves(value))

    def numbers(self, value: Any) -> Numbers:
        """Return the ids of a tensor's numbers. One that is not traced becomes a constant."""
        with self._pause():
            if self.is_traced(value):
                return Numbers(self._ids[id(value)][1].clone(), value.dtype)
            if isinstance(value, Tensor) and value.requires_grad:
                raise ValueError(
                    "The circuit uses a trainable tensor that is none of the layer's weights. Add it to weight_shapes."
                )
            constant = value.clone() if isinstance(value, Tensor) else torch.tensor(value, dtype=_widest(value))
            numbers = Numbers(self._new_ids(constant), constant.dtype)
            self.sources.append(Source(numbers, None, constant))
            return numbers

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        given = args[:1] if name in _CASTS else (args, kwargs)  # as in `constant.to(inputs)`, the rest lends a type
        if self._paused or name in _BLIND or not self.is_traced(given):
            return func(*args, **kwargs)
        if name in _ESCAPES and _caller() not in _LIBRARIES:
            raise ValueError(
                f"The circuit takes a value out of torch ({name}), so its gates or angles may change in ways that "
                "cannot be recorded. Compute angles with torch's functions, and use torch.where in place of `if`."
            )
        if name in _LIKE_ANOTHER:
            return self.__torch_function__(_LIKE_ANOTHER[name], types, (args[0], args[1].shape))
        if name in ("tensor", "as_tensor") and not isinstance(args[0], Tensor):  # a list of numbers, which it detaches
            dtype = func(*args, **kwargs).dtype
            with self:
                return _stacked(args[0], dtype).detach()
        if name == "__setitem__":
            if self.is_traced(args[1]):
                raise ValueError(
                    "The circuit assigns through a mask or an index that depends on its input or its weights, as in "
                    "x[x < 0] = 0, which cannot be recorded. Use torch.where or clamp."
                )
            ids = self.numbers(args[2]).ids
            self._ids_to_edit(args[0])[args[1]] = ids
        elif name.endswith("_") and hasattr(Tensor, name[:-1]) and name != "requires_grad_":
            edited = self.__torch_function__(getattr(Tensor, name[:-1]), types, args, kwargs)
            self._ids_to_edit(args[0]).copy_(self.numbers(edited).ids)
        else:
            result = func(*args, **kwargs)
            self._record(func, name, args, kwargs, result)
            return result
        return func(*args, **kwargs)

    def _record(
        self, func: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        if all(map(self.is_traced, outputs)):
            return
        if name in _MOVES and args and not self.is_traced((args[1:], kwargs)):
            moved = func(tree_map_only(Tensor, self._ids_to_move, args[0]), *args[1:], **kwargs)
            self._ids.update({id(new): (new, ids) for new, ids in zip(outputs, tree_leaves(moved), strict=True)})
        elif name in _CASTS and torch.can_cast(args[0].dtype, result.dtype):
            self._ids[id(result)] = result, self.numbers(args[0]).ids
        else:
            if name in _ARITHMETIC:  # as tensors, different factors still make one step of the formula
                args = [self.numbers(arg) if isinstance(arg, float) else arg for arg in args]
            arguments = tree_map_only(Tensor, self.numbers, (tuple(args), dict(kwargs)))
            self.calls.append(
                Call(_picklable(func, name), name, arguments, [self._number(output) for output in outputs])
            )

    def _ids_to_move(self, tensor: Tensor) -> Tensor:
        """The ids themselves, so that views of a tensor get views of its ids, and see later edits."""
        return self._ids[id(tensor)][1] if self.is_traced(tensor) else self.numbers(tensor).ids

    def _ids_to_edit(self, tensor: Tensor) -> Tensor:
        if not self.is_traced(tensor):
            self._ids[id(tensor)] = tensor, self.numbers(tensor).ids.clone()
        return self._ids[id(tensor)][1]

    def _number(self, tensor: Tensor) -> Numbers:
        self._ids[id(tensor)] = tensor, self._new_ids(tensor)
        return self.numbers(tensor)

    def _new_ids(self, tensor: Tensor) -> Tensor:
        self._count += tensor.numel()
        return torch.arange(self._count - tensor.numel(), self._count).view(tensor.shape)

    @contextmanager
    def _pause(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before


def _picklable(func: Callable[..., Any], name: str) -> Callable[..., Any]:
    if func.__name__ == "__get__":
        return Member("detach" if name == "data" else name)
    return next((Member(key) for key in (name, f"__{name}__") if getattr(Tensor, key, None) is func), func)


def _stacked(value: Any, dtype: torch.dtype) -> Tensor:
    if isinstance(value, list | tuple):
        return torch.stack([_stacked(each, dtype) for each in value])
    return torch.as_tensor(value, dtype=dtype).reshape(())


def _widest(value: Any) -> torch.dtype:
    return torch.promote_types(torch.tensor(value).dtype, torch.float64)


def _caller() -> str:
    """Name the package whose code called torch."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((name.partition(".")[0] for name in names if name != __name__ and not name.startswith("torch.")), "")
