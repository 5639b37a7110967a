"""The learning rate's course, as a share of `lr` for the share of all steps that is done."""

import math
from collections.abc import Callable

_RISE = 0.15
_FIRST = 0.04


def _cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def _one_cycle(done: float) -> float:
    return 1 - (1 - _FIRST) * _cosine(done / _RISE) if done < _RISE else _cosine((done - _RISE) / (1 - _RISE))


SCHEDULES: dict[str, Callable[[float], float]] = {"constant": lambda _: 1, "cosine": _cosine, "one_cycle": _one_cycle}
