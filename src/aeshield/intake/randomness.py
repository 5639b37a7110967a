"""Find out whether a model is random, and which generators it draws from."""

import gc
import inspect
import sysconfig
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from random import SystemRandom
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from aeshield.core.seeds import GENERATORS, streams
from aeshield.core.verdict import Predictor, judge
from aeshield.intake.adapter import filled
from aeshield.intake.probe import agree, is_ours

_WATCHED_IMAGES = 1000
_REPEATS, _REPEATED_IMAGES = 30, 4
_MOST_OBJECTS = 20_000
_INSTALLED = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(Path(__file__).parents[1]))


def is_random(model: Predictor, images: Tensor) -> bool:
    """Tell whether a model draws random numbers when it answers.

    Its generators are watched, since a draw may seldom change the answer. Only for one that is out of our reach, as
    when the model makes a new one for each call, are its answers compared.
    """
    if is_ours(model):
        return any(getattr(part, "shots", None) for part in model.modules())  # type: ignore[attr-defined]
    watched, sample = streams(images.device, own_generators(model)), filled(images, _REPEATED_IMAGES)
    # A model that seeds itself moves a generator on its first call, but to the same place on each.
    first, before = judge(model, sample), [stream.get_state() for stream in watched]
    if not all(agree(first, judge(model, sample)) for _ in range(_REPEATS)):
        return True
    judge(model, images[:_WATCHED_IMAGES])
    judge(model, sample)
    return not all(_equal(stream.get_state(), state) for stream, state in zip(watched, before, strict=True))


def own_generators(model: Any) -> list[Any]:
    """List the generators that a model holds: in its attributes, class, closure or globals, at any depth."""
    found, waiting = {id(model): model}, [model]
    while waiting and len(found) < _MOST_OBJECTS:
        new = {id(part): part for part in _held_by(waiting.pop(0)) if id(part) not in found}
        found |= new
        waiting += new.values()
    return [part for part in found.values() if isinstance(part, GENERATORS) and not isinstance(part, SystemRandom)]


def _held_by(holder: Any) -> Iterator[Any]:
    parts: Any
    if isinstance(holder, dict | list | tuple):
        parts = holder.values() if isinstance(holder, dict) else holder
    elif inspect.ismethod(holder) or inspect.isbuiltin(holder):
        parts = holder.__self__, getattr(holder, "__func__", None)
    elif isinstance(holder, partial):
        parts = holder.func, holder.args, holder.keywords
    elif inspect.isfunction(holder):
        if (holder.__module__ or "").partition(".")[0] in ("torch", "numpy"):
            return iter(())
        cells = gc.get_referents(*holder.__closure__ or ())  # their contents, unless they are empty
        names = _names_in(holder.__code__)
        used = [holder.__globals__.get(name) for name in names]
        members = (vars(each).get(name) for each in used if isinstance(each, type | ModuleType) for name in names)
        parts = *cells, *used, *_drawing(members), holder.__defaults__, holder.__kwdefaults__
    else:
        methods = (getattr(type(holder), name, None) for name in ("forward", "__call__"))
        members = (part for each in type(holder).__mro__ for part in vars(each).values())
        parts = *getattr(holder, "__dict__", {}).values(), *methods, *_drawing(members)
    return (part for part in parts if not isinstance(part, type | ModuleType | Tensor | np.ndarray | str | float | int))


def _drawing(members: Iterable[Any]) -> list[Any]:
    """Of a class or a module, only generators count, and the functions that the user wrote."""
    return [
        member
        for member in members
        if issubclass(type(member), GENERATORS)
        or (type(member) is FunctionType and not member.__code__.co_filename.startswith(_INSTALLED))
    ]


def _names_in(code: CodeType) -> list[str]:
    """List the globals and attributes that some code names, also in its comprehensions and inner functions."""
    inner = (name for part in code.co_consts if isinstance(part, CodeType) for name in _names_in(part))
    return [*code.co_names, *inner]


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return all(_equal(one[key], other[key]) for key in one)
    return bool(np.array_equal(one, other) if isinstance(one, Tensor | np.ndarray) else one == other)
