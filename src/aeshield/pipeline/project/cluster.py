"""Hand jobs to Dask, on this machine or on a cluster, and collect how they ended."""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Future, KilledWorker, LocalCluster, as_completed

from aeshield.pipeline.project import tasks
from aeshield.pipeline.project.shell import Ending, Job
from aeshield.pipeline.project.store import Manifest, Store

RETRIES = 2


class Cluster:
    def __init__(self, client: Client, *, on_start: Callable[[str, str], None]) -> None:
        self._client, self._on_start = client, on_start
        self._run = f"aeshield-{uuid.uuid4().hex}"
        self._done = as_completed(loop=client.loop, with_results=True, raise_errors=False)
        self._futures: dict[str, Future] = {}
        self._started: set[str] = set()
        client.subscribe_topic(self._run, self._note_start)

    def run_in_place(self, job: Job, root: Path, *, priority: int) -> None:
        self._submit(tasks.run_in_place, job, root, priority=priority)

    def run_in_copy(self, job: Job, deps: list[str], inputs: Manifest, store: Store, *, priority: int) -> None:
        self._submit(tasks.run_in_copy, job, deps, inputs, store, priority=priority)

    @property
    def busy(self) -> bool:
        return bool(self._futures)

    def finished(self) -> Iterator[tuple[str, tuple[Ending, Manifest] | str]]:
        """Give each job that has ended by now: its name, and its result or what prevented one."""
        while self._done.has_ready():
            future, result = next(self._done)
            name = future.key[1]
            if self._futures.pop(name, None) is None:
                continue
            if isinstance(result, BaseException):
                raise ConnectionError("The connection to the scheduler was lost. The stages that finished are kept.")
            if isinstance(error := result[1], BaseException):  # a type, an exception and a traceback
                yield name, "Every worker that tried it died." if isinstance(error, KilledWorker) else str(error)
            else:
                yield name, result

    def cancel(self, *, running_too: bool) -> None:
        names = [name for name, future in self._futures.items() if not future.done()]
        if futures := [self._futures.pop(name) for name in names if running_too or name not in self._started]:
            self._client.cancel(futures)

    def _submit(self, task: Callable[..., Any], job: Job, *arguments: Any, priority: int) -> None:
        key = ("stage", job.name, self._run)
        future = self._client.submit(task, self._run, job, *arguments, key=key, priority=priority, retries=RETRIES)
        self._futures[job.name] = future
        self._done.add(future)

    def _note_start(self, event: tuple[float, tuple[str, str]]) -> None:
        _, (name, worker) = event
        self._started.add(name)
        self._on_start(name, worker)


@contextmanager
def connect(scheduler: str | None, *, jobs: int) -> Iterator[Client]:
    """Connect to a scheduler, or start one for `jobs` stages at a time."""
    for name in ("distributed", "distributed.client"):  # Dask gives the second a level of its own
        logging.getLogger(name).setLevel(logging.CRITICAL)  # what matters comes back as a result or an error
    with ExitStack() as stack:
        try:
            client = Client(scheduler or stack.enter_context(_local_cluster(jobs)), set_as_default=False)
        except OSError as error:
            raise ConnectionError(
                f"No Dask scheduler answers at {scheduler or 'the loopback address'}: {error}"
            ) from None
        yield stack.enter_context(client)


@contextmanager
def _local_cluster(jobs: int) -> Iterator[LocalCluster]:
    """Stages are processes of their own, so one worker inside this process, with a thread for each, is enough."""
    settings: dict[str, Any] = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.scheduler.worker-ttl": None,  # a laptop may sleep
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            host="127.0.0.1",
            protocol="tls",
            security=True,  # keys made for this run, or any user of this machine could send it code
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its HTTP port opens even with no dashboard
            processes=False,
            n_workers=1,
            threads_per_worker=jobs,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
