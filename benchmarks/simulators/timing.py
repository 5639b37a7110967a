"""Time a task."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from simulators.points import Task

_WINDOW = 0.3  # seconds of repeats: a quick call is made hundreds of times
_SLOW = 1.0  # a call that takes longer than this is repeated once, and any other at least three times


class Timing(NamedTuple):
    answers: list[ndarray]  # of the first call
    first_seconds: float
    seconds: float  # the least of the later calls
    calls: int


def time_task(
    task: Task, clock: Callable[[], float] = time.perf_counter, after_first: Callable[[], object] = lambda: None
) -> Timing:
    start = clock()
    results = task.run()
    first = clock() - start
    answers = [_as_array(result) for result in results]
    del results
    after_first()
    times: list[float] = []
    total = 0.0
    while total < _WINDOW or (len(times) < 3 and times[-1] < _SLOW):
        task.between()
        start = clock()
        task.run()
        times.append(clock() - start)
        total += times[-1]
    return Timing(answers, first, min(times), len(times))


def disagreement(ours: list[ndarray], theirs: list[ndarray]) -> float:
    """Return the largest difference in any of the arrays, as a share of that array's largest entry."""
    return float(np.max([np.abs(a - b).max() / np.abs(a).max() for a, b in zip(ours, theirs, strict=True)]))


def _as_array(result: Any) -> ndarray:
    return np.array(result.detach().numpy() if hasattr(result, "detach") else result)
