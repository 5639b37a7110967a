"""Run a stage's commands as DVC does, but so that they never outlive whoever started them."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dvc.stage.run import _make_cmd, get_executable


@dataclass(frozen=True)
class Job:
    """What it takes to run one stage. Paths are relative to the project's root."""

    name: str
    commands: list[str]
    folder: str
    outputs: list[str]


@dataclass(frozen=True)
class Ending:
    returncode: int
    seconds: float
    log: str

    @property
    def killed(self) -> bool:
        """Tell a death from outside, which another try may escape, from a failure of the stage's own."""
        # A shell reports its child's signal as 128 more.
        return any(self.returncode in (-number, 128 + number) for number in (signal.SIGKILL, signal.SIGTERM))


def run_job(job: Job, root: Path, *, abandoned: Callable[[], bool], env: dict[str, str] | None = None) -> Ending:
    """Run the commands with this Python first on the PATH, until one fails or `abandoned()` turns true."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    env = os.environ | {"PATH": path, "DVC_ROOT": str(root), "DVC_STAGE": job.name} | (env or {})
    log = root / ".dvc/tmp/logs" / f"{job.name.replace('/', '_')}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    with log.open("wb") as output, _mortal_group(abandoned) as group:
        for command in job.commands:
            process = subprocess.run(
                _make_cmd(get_executable(), command),
                cwd=root / job.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=group,
            )
            if process.returncode:
                break
    return Ending(process.returncode, time.monotonic() - started, log.read_bytes().decode(errors="replace"))


@contextmanager
def _mortal_group(abandoned: Callable[[], bool]) -> Iterator[int]:
    """Give a process group that dies once abandoned, or when this block ends, or with this process, even by `kill -9`.

    A stage left running would write its outputs into the middle of the next run.
    """
    ended = threading.Event()

    def hold(leader: subprocess.Popen[bytes]) -> None:
        with leader:  # which closes the pipe
            while not (ended.wait(0.2) or abandoned()):
                pass

    # `read` returns only when the pipe closes, and the system closes it for a process that dies.
    leader = subprocess.Popen(["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0)
    holder = threading.Thread(target=hold, args=[leader], daemon=True)
    holder.start()
    try:
        yield leader.pid
    finally:
        ended.set()
        holder.join()
