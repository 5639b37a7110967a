"""What a Dask worker does for one stage. A task raises, and so Dask retries it, only where another try could help."""

import os
import shutil
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from distributed import Status, get_worker

from aeshield.pipeline.files import files_under, remove
from aeshield.pipeline.project.shell import Ending, Job, run_job
from aeshield.pipeline.project.store import File, Manifest, Store, describe

_thread = threading.local()
_gpu_lock = threading.Lock()
_gpu_load: Counter[str] = Counter()


def run_in_place(run: str, job: Job, root: Path) -> tuple[Ending, Manifest]:
    return _run(run, job, root), {}


def run_in_copy(run: str, job: Job, deps: list[str], inputs: Manifest, store: Store) -> tuple[Ending, Manifest]:
    """Fetch the inputs into this thread's own folder, run there, and store the outputs."""
    if not hasattr(_thread, "copy") or _thread.copy.run != run:
        _thread.copy = _Copy(run, Path(get_worker().local_directory, f"aeshield-{threading.get_ident()}"))
    copy: _Copy = _thread.copy
    copy.fetch(deps, inputs, store)
    (copy.root / job.folder).mkdir(parents=True, exist_ok=True)
    ending = _run(run, job, copy.root)
    return ending, {} if ending.returncode else copy.send(job.outputs, store)


class _Copy:
    """A partial copy of the project. It lasts for a whole run, so that data is fetched, and code compiled, once."""

    def __init__(self, run: str, root: Path) -> None:
        self.run, self.root = run, root
        self._known: dict[str, tuple[File, int | None]] = {}
        remove(root)

    def fetch(self, deps: list[str], inputs: Manifest, store: Store) -> None:
        for path in self._known.keys() & set(files_under(self.root, deps)) - inputs.keys():
            remove(self.root / path)
        missing = {path: file for path, file in inputs.items() if self._known.get(path) != (file, self._mtime(path))}
        store.get(missing, self.root)
        self._note(missing)

    def send(self, outputs: list[str], store: Store) -> Manifest:
        made = {path: describe(self.root / path) for path in files_under(self.root, outputs)}
        store.put({file.md5: self.root / path for path, file in made.items()})
        self._note(made)
        return made

    def _note(self, files: Manifest) -> None:
        self._known |= {path: (file, self._mtime(path)) for path, file in files.items()}

    def _mtime(self, path: str) -> int | None:
        return (self.root / path).stat().st_mtime_ns if (self.root / path).exists() else None


def _run(run: str, job: Job, root: Path) -> Ending:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def abandoned() -> bool:  # Dask cannot stop a thread: it only marks the task
        return task.state == "cancelled" or worker.status not in (Status.running, Status.paused)

    for output in job.outputs:  # an earlier try may have left some
        remove(root / output)
    worker.log_event(run, (job.name, str(worker.name)))
    with _share_of_gpus() as env:
        ending = run_job(job, root, abandoned=abandoned, env=env)
    if ending.killed and not abandoned():
        raise ChildProcessError("It was killed on every try, perhaps for lack of memory.")
    return ending


@contextmanager
def _share_of_gpus() -> Iterator[dict[str, str]]:
    """Give the variables that show a stage only the GPU with the fewest of this worker's stages."""
    if not _gpus():
        yield {}
        return
    with _gpu_lock:
        gpu = min(_gpus(), key=_gpu_load.__getitem__)
        _gpu_load[gpu] += 1
    try:
        yield {"CUDA_VISIBLE_DEVICES": gpu}
    finally:
        with _gpu_lock:
            _gpu_load[gpu] -= 1


@cache
def _gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return [] if listing.returncode else listing.stdout.split()
