"""Run serial kernels side by side.

After each of torch's operations its OpenMP workers spin for a while, and would take cores from a pool of our own. So
the jobs go to those same workers. Plain threads stand in where torch has no OpenMP, and after a fork, which OpenMP does
not survive. Nor would torch's own operations, so a process forked after a circuit has run starts with one thread.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def run_jobs(job: Callable[..., None], count: int, arguments: tuple[Any, ...] = ()) -> None:
    """Call `job(0, *arguments)` … `job(count − 1, *arguments)` at the same time."""
    global _has_run
    _has_run, waiting, errors = True, iter(range(count)), []

    def work(_: object = None) -> None:
        try:
            for number in waiting:
                job(number, *arguments)
        except BaseException as error:  # nothing can be raised through C
            errors.append(error)

    if count > 1 and _run_on_team:
        # The whole team, even for fewer jobs: OpenMP ends the threads that a smaller team leaves out.
        _run_on_team(_Task(work), None, torch.get_num_threads(), 0)
    elif count > 1:
        with ThreadPoolExecutor(count) as pool:
            pool.map(work, range(count))
    work()  # a lone job, or those that are left if Ctrl-C hit the callback before its `try`
    if errors:
        raise errors[0]


def _find_team() -> Callable[..., None] | None:
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes, parallel.restype = [_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel


def _leave_team() -> None:
    global _run_on_team
    _run_on_team = None
    if _has_run:
        torch.set_num_threads(1)


_run_on_team, _has_run = _find_team(), False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_team)
