"""Bring a pipeline up to date: give Dask each stage whose inputs are ready and changed, and record what comes back.

A stage is judged only once those before it have ended, so one whose inputs came out the same is skipped, as in DVC.
"""

import re
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from graphlib import TopologicalSorter

import networkx
from dvc.exceptions import DvcException
from dvc.stage import Stage

from aeshield.pipeline.project.cluster import Cluster, connect
from aeshield.pipeline.project.pipeline import EditedError, Pipeline
from aeshield.pipeline.project.repository import explain
from aeshield.pipeline.project.shell import Ending, run_job
from aeshield.pipeline.project.shipping import Shipping
from aeshield.pipeline.project.store import Manifest, Store

LOG_LINES = 30

# One drawing of a progress bar, up to its times in brackets. A warning may follow it on the same line.
_BAR = re.compile(r"\r[^\r\n]*?\[\d+:\d\d[^]\r\n]*] *")


class Driver:
    def __init__(self, pipeline: Pipeline, *, jobs: int, scheduler: str | None, store: Store | None) -> None:
        self._pipeline, self._jobs, self._scheduler = pipeline, jobs, scheduler
        self._shipping = Shipping(pipeline, store) if store else None
        self._order = TopologicalSorter(pipeline.graph.adj)
        self._ready: list[Stage] = []
        self._handed: dict[str, Stage] = {}
        self._counts: Counter[str] = Counter()
        self._failed: list[str] = []
        self._edit: EditedError | None = None
        self._interrupted = False
        self._stack = ExitStack()

    def run(self) -> None:
        """Run all that can run, even after a failure. Raise unless every stage is then up to date."""
        started = time.monotonic()
        self._order.prepare()
        with self._stack, self._noting_interrupts():
            while self._step():
                pass
        counts = ", ".join(f"{count} {how}" for how, count in self._counts.items())
        _say(
            f"{self._counts.total()} of {len(self._pipeline.stages)} stages done in {time.monotonic() - started:.0f} s",
            counts,
        )
        if self._interrupted:
            raise KeyboardInterrupt
        if self._edit:
            raise self._edit
        self._pipeline.refuse_edits()
        if self._failed:
            raise ValueError(f"{', '.join(self._failed)} failed. The stages that finished are kept.")

    def _step(self) -> bool:
        """Record first, since a result that waits can be lost, then take up one stage. Say if anything is left."""
        if self._handed:
            if self._interrupted or self._edit:
                self._cluster.cancel(running_too=self._interrupted)
            for name, result in self._cluster.finished():
                with self._attempt(stage := self._handed[name]):
                    if isinstance(result, str):
                        raise OSError(result)
                    self._finish(stage, *result, in_place=not self._shipping)
        self._ready += self._order.get_ready()
        if self._ready and not (self._interrupted or self._edit):
            self._ready.remove(stage := max(self._ready, key=self._priority.__getitem__))
            with self._attempt(stage):
                self._start(stage)
            return True
        if busy := bool(self._handed) and self._cluster.busy:
            time.sleep(0.01)
        return busy

    def _start(self, stage: Stage) -> None:
        if how := self._pipeline.reuse(stage):
            self._settle(stage, how)
            return
        job, root, priority = self._pipeline.job(stage), self._pipeline.root, self._priority[stage]
        if not self._shipping:
            self._cluster.run_in_place(job, root, priority=priority)
        elif self._shipping.can_move(stage):
            deps = [self._pipeline.relative(dep.fs_path) for dep in stage.deps]
            inputs = self._shipping.send_inputs(stage)
            self._cluster.run_in_copy(job, deps, inputs, self._shipping.store, priority=priority)
        else:
            _say(f"started   {job.name} here")
            ending = run_job(job, root, abandoned=lambda: self._interrupted)
            if not (self._interrupted and ending.killed):
                self._finish(stage, ending, {}, in_place=True)
            return
        self._handed[job.name] = stage

    def _finish(self, stage: Stage, ending: Ending, outputs: Manifest, *, in_place: bool) -> None:
        lines = [line for line in _BAR.sub("", ending.log).splitlines() if line.strip()][-LOG_LINES:]
        if ending.returncode:
            raise ValueError("\n".join([f"Its command ended with status {ending.returncode}.", *lines]))
        if self._shipping and not in_place:
            self._shipping.fetch_outputs(outputs)
        self._pipeline.record(stage, in_place=in_place)
        self._settle(stage, "ran", f" in {ending.seconds:.1f} s", *lines)

    def _settle(self, stage: Stage, how: str, detail: str = "", *lines: str) -> None:
        self._order.done(stage)
        self._counts[how] += 1
        if how != "unchanged":
            _say(f"{how:9} {stage.addressing}{detail} [{self._counts.total()}/{len(self._pipeline.stages)}]", *lines)

    @contextmanager
    def _attempt(self, stage: Stage) -> Iterator[None]:
        """Let one stage fail alone. What needs it never becomes ready."""
        try:
            yield
        except EditedError as error:
            self._edit = self._edit or error
        except (DvcException, OSError, ValueError) as error:
            if isinstance(error, ConnectionError):
                raise
            self._failed.append(stage.addressing)
            full = shutil.disk_usage(self._pipeline.root).free < 2**20  # the stage's own word may be lost with its log
            _say(f"FAILED    {stage.addressing}", *explain(error).splitlines(), "The disk is full." if full else "")

    @cached_property
    def _cluster(self) -> Cluster:
        """Dask starts only when a stage must run."""

        def announce(name: str, worker: str) -> None:
            _say(f"started   {name}{f' on {worker}' if self._scheduler else ''}")

        client = self._stack.enter_context(connect(self._scheduler, jobs=self._jobs))
        if self._scheduler and not client.nthreads():
            _say(f"waiting for a worker to join {self._scheduler}")
        return Cluster(client, on_start=announce)

    @cached_property
    def _priority(self) -> dict[Stage, int]:
        """The stages that the most others wait for go first."""
        return {stage: len(networkx.ancestors(self._pipeline.graph, stage)) for stage in self._pipeline.stages}

    @contextmanager
    def _noting_interrupts(self) -> Iterator[None]:
        """Put Ctrl-C off until the finished stages are recorded. A second one acts at once."""

        def note(*_: object) -> None:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True

        before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _say(line: str, *details: str) -> None:
    sys.stdout.write("".join([f"{line}\n", *(f"    {detail}\n" for detail in details if detail)]))
    sys.stdout.flush()
