"""Replay a trace on a whole batch, with all operations that are alike and independent as one step.

A circuit's function computes its angles gate by gate, in thousands of tiny operations that would cost more than the
simulation. Here they take a few. Values lie in blocks: (numbers,), or (numbers, batch) if they depend on the input.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from aeshield.quantum.imported.operations import Numbers, decoded, encoded, function_of, name_of


@dataclass(frozen=True)
class Source:
    """A named weight, a constant, or else the input."""

    numbers: Numbers
    name: str | None
    constant: Tensor | None


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    name: str
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    outputs: list[Numbers]

    @property
    def inputs(self) -> list[Numbers]:
        return [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, Numbers)]


@dataclass(frozen=True)
class Gather:
    """Numbers picked from some blocks, laid end to end."""

    blocks: list[int]
    positions: Tensor
    per_input: bool

    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        """Return them in the shape of `positions`, and with the batch last if they depend on the input."""
        blocks = [values[number] for number in self.blocks]
        if self.per_input:
            blocks = [block[:, None].expand(-1, values[0].shape[1]) if block.ndim == 1 else block for block in blocks]
        joined = blocks[0] if len(blocks) == 1 else torch.cat(blocks)
        picked = joined.index_select(0, self.positions.flatten().to(joined.device))
        return picked.view((*self.positions.shape, *joined.shape[1:]))


class Formula:
    """The part of a trace that leads to the `wanted` ids. The input is the first source."""

    def __init__(self, sources: Sequence[Source], calls: Sequence[Call], wanted: Sequence[int]) -> None:
        made = [*(source.numbers for source in sources), *(numbers for call in calls for numbers in call.outputs)]
        total = 1 + int(torch.cat([numbers.ids.flatten() for numbers in made]).max())
        needed, calls = _leading_to(wanted, calls, total)
        sources = [each for each in sources if each.constant is None or needed[each.numbers.ids].any()]
        self._parts, self.n_features = (sources, calls, list(wanted)), sources[0].numbers.ids.numel()
        self._block, self._position, self._depth = torch.zeros(3, total, dtype=torch.long)
        self._per_input = torch.zeros(total, dtype=torch.bool)
        self._sizes: list[int] = []
        self._per_input[sources[0].numbers.ids] = True

        self._names = [source.name for source in sources if source.name]
        for source in (sources[0], *(source for source in sources if source.name)):
            self._add_block([source.numbers])
        constants = defaultdict(list)
        for source in sources:
            if source.constant is not None:
                constants[source.constant.dtype].append((source.numbers, source.constant.flatten()))
        self._constants = []
        for alike in constants.values():
            self._add_block([numbers for numbers, _ in alike])
            self._constants.append(torch.cat([constant for _, constant in alike]))

        self._steps = []
        for group in self._group(calls):
            inputs = zip(*(call.inputs for call in group), strict=True)
            self._steps.append((group[0], [self.gather(torch.stack([one.ids for one in each])) for each in inputs]))
            for outputs in zip(*(call.outputs for call in group), strict=True):
                self._add_block(outputs)

    def __call__(self, rows: Tensor, weights: Mapping[str, Tensor]) -> list[Tensor]:
        """Compute every block for inputs (batch, features), in their precision."""
        values = [rows.T.contiguous(), *(weights[name].flatten() for name in self._names)]
        values += [_in_precision(constant, constant.dtype, rows) for constant in self._constants]
        for call, gathers in self._steps:
            inputs = [
                _in_precision(gather(values), one.dtype, rows) for gather, one in zip(gathers, call.inputs, strict=True)
            ]
            run, batch = _replay(call), [-1 if gather.per_input else None for gather in gathers]
            if any(batch):
                values += [output.flatten(0, -2) for output in torch.vmap(torch.vmap(run), tuple(batch), -1)(*inputs)]
            else:
                values += [output.flatten() for output in torch.vmap(run)(*inputs)]
        return values

    def as_data(self) -> dict[str, Any]:
        """Return the formula as JSON, or raise a ValueError that names an operation outside the fixed list."""
        sources, calls, wanted = self._parts
        constants = [None if each.constant is None else each.constant.flatten().tolist() for each in sources]
        return {
            "sources": encoded(
                [[each.numbers, each.name, values] for each, values in zip(sources, constants, strict=True)]
            ),
            "calls": encoded([[name_of(call.function), call.name, call.arguments, call.outputs] for call in calls]),
            "wanted": wanted,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Formula":
        sources = [
            Source(numbers, name, None if values is None else torch.tensor(values, dtype=numbers.dtype))
            for numbers, name, values in decoded(data["sources"])
        ]
        return cls(sources, [Call(function_of(name), *rest) for name, *rest in decoded(data["calls"])], data["wanted"])

    def depends_on_input(self, ids: Sequence[int]) -> bool:
        return bool(self._per_input.numpy()[list(ids)].any())

    def gather(self, wanted: Tensor | Sequence[int]) -> Gather:
        """Say where to find these ids among the blocks."""
        ids = torch.as_tensor(wanted, dtype=torch.long)
        blocks = self._block[ids].unique().tolist() or [0]
        starts = torch.zeros(len(self._sizes), dtype=torch.long)
        starts[blocks] = torch.tensor([0, *(self._sizes[block] for block in blocks[:-1])]).cumsum(0)
        return Gather(blocks, starts[self._block[ids]] + self._position[ids], bool(self._per_input[ids].any()))

    def _add_block(self, tensors: Sequence[Numbers]) -> None:
        ids = torch.cat([numbers.ids.flatten() for numbers in tensors])
        self._block[ids], self._position[ids] = len(self._sizes), torch.arange(len(ids))
        self._sizes.append(len(ids))

    def _group(self, calls: Sequence[Call]) -> list[list[Call]]:
        """Collect the calls that differ only in their numbers, and are equally far from the sources."""
        groups: dict[tuple[Any, ...], list[Call]] = defaultdict(list)
        for call in calls:
            depth = 1 + int(self._depth[torch.cat([numbers.ids.flatten() for numbers in call.inputs])].max())
            per_input = tuple(bool(self._per_input[numbers.ids].any()) for numbers in call.inputs)
            for numbers in call.outputs:
                self._depth[numbers.ids], self._per_input[numbers.ids] = depth, any(per_input)
            groups[depth, call.function, repr(call.arguments), per_input].append(call)
        return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _leading_to(wanted: Sequence[int], calls: Sequence[Call], total: int) -> tuple[Tensor, list[Call]]:
    """Tell for each id whether the wanted ones need it, and keep the calls that make those."""
    needed, kept = torch.zeros(total, dtype=torch.bool), []
    needed[list(wanted)] = True
    for call in reversed(calls):
        if any(needed[numbers.ids].any() for numbers in call.outputs):
            kept.append(call)
            for numbers in call.inputs:
                needed[numbers.ids] = True
    return needed, kept[::-1]


def _replay(call: Call) -> Callable[..., list[Tensor]]:
    def run(*inputs: Tensor) -> list[Tensor]:
        remaining = iter(inputs)
        args, kwargs = tree_map_only(Numbers, lambda _: next(remaining), call.arguments)
        return [leaf for leaf in tree_leaves(call.function(*args, **kwargs)) if isinstance(leaf, Tensor)]

    return run


def _in_precision(tensor: Tensor, traced: torch.dtype, like: Tensor) -> Tensor:
    dtype = like.dtype.to_complex() if traced.is_complex else like.dtype if traced.is_floating_point else traced
    return tensor.to(like.device, dtype)
