"""Keep one process for each simulator, and stop it where it passes the limits. Memory is read from Linux's /proc."""

import ctypes
import gc
import importlib
import multiprocessing
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from simulators.points import WORKLOADS, Point, problem_at
from simulators.timing import Timing, time_task

MOST_SECONDS, MOST_MB = 60, 6000

_ON_JAX = ("tensorcircuit", "pennylane-jax")
_POLL_SECONDS = 0.1


class Stopped(Exception):
    """A point has no result. The arguments are its status and the reason."""


class Worker:
    """A simulator's process, which starts on first use and again after it was stopped."""

    def __init__(self, simulator: str, *, cpu_time: bool) -> None:
        self._arguments, self._process = (simulator, cpu_time), None

    def measure(self, point: Point) -> tuple[Timing, float]:
        """Return the timing, and by how many MB the process grew at its peak."""
        if self._process is None:
            self._start()
        self._pipe.send(point)
        while (answer := self._receive()) is None:  # None: the first call is over, and the next has its own minute
            pass
        if isinstance(answer, str):
            raise Stopped("failed", answer)
        return answer

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process: Any = context.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        self._process.start()
        theirs.close()
        try:
            self._pipe.recv()
        except EOFError:
            raise SystemExit(f"{self._arguments[0]} did not start. See benchmarks/requirements.txt.") from None

    def _receive(self) -> Any:
        deadline = time.monotonic() + MOST_SECONDS
        try:
            while not self._pipe.poll(_POLL_SECONDS):
                if time.monotonic() > deadline:
                    raise Stopped("skipped", f"over {MOST_SECONDS} s")
                if _megabytes("VmRSS", self._process.pid) > MOST_MB:
                    raise Stopped("skipped", f"over {MOST_MB // 1000} GB")
            return self._pipe.recv()
        except Stopped:
            self.stop()
            raise
        except EOFError:
            self.stop()
            raise Stopped("failed", "its process ended") from None


def _serve(pipe: Connection, simulator: str, cpu_time: bool) -> None:
    warnings.simplefilter("ignore")
    task_for = importlib.import_module("simulators.on_jax" if simulator in _ON_JAX else "simulators.on_torch").task_for
    clock = time.process_time if cpu_time else time.perf_counter
    warm_up = Point(next(iter(WORKLOADS)), 2, 2, 2)  # imports, and our kernels' loading, belong to no one point
    task_for(simulator, warm_up, problem_at(warm_up)).run()
    gc.freeze()  # or each collection would go through all that was imported
    pipe.send(None)
    while True:
        point = pipe.recv()
        try:
            task = task_for(simulator, point, problem_at(point))
            before = _reset_peak()
            timing = time_task(task, clock, after_first=lambda: pipe.send(None))
            pipe.send((timing, _megabytes("VmHWM") - before))
            del task
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {str(error).partition(chr(10))[0][:100]}")
        _reset_peak()


def _reset_peak() -> float:
    """Give freed memory back, so that a point cannot reuse the last one's unseen. Return the MB that are left."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _megabytes("VmRSS")


def _megabytes(field: str, process: int | str = "self") -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith(field)), 0.0)
