"""Kill a stage, a worker or the whole run 50 times, all along the real pipeline, and end with the serial results."""

import os
import random
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.long.copies import assert_same_results, unrun_copy
from tests.pipeline.project.projects import DaskCluster

pytestmark = pytest.mark.long

KILLS = 50


class Killer:
    def __init__(self, cluster, seed):
        self.random, self.cluster, self.done = random.Random(seed), cluster, Counter()
        self.workers = [cluster.add_worker(name) for name in "ab"]

    def strike(self, run, mode):
        """Send one signal, and say if there was anything to send it to."""
        victim = self.random.choice(["stage", "run", *(["worker"] * 2 if mode == "cluster" else [])])
        number = self.random.choice([signal.SIGKILL, signal.SIGINT])
        with suppress(psutil.NoSuchProcess, ProcessLookupError, IndexError):
            if victim == "stage":
                parents = [psutil.Process(parent.pid) for parent in (run, *self.workers)]
                children = [child for parent in parents for child in parent.children(recursive=True)]
                stages = [child for child in children if child.cmdline()[:2] == ["python", "-m"]]
                self.random.choice(stages).send_signal(number)
            elif victim == "worker":
                worker = self.workers.pop(self.random.randrange(2))
                worker.send_signal(number)
                self.workers.append(self.cluster.add_worker(f"after{self.done.total()}"))
            else:  # Ctrl-C reaches the terminal's whole group
                (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
                run.wait(timeout=60)
            self.done[f"{mode}: {number.name} to the {victim}"] += 1
            return True
        return False


def recorded(project):
    lock = project / "dvc.lock"
    return set(re.findall(r"(?m)^  (\S+):$", lock.read_text())) if lock.exists() else set()


def run_through_kills(project, killer, n_stages):
    """Start the run again after each death, by any of the three commands, until it ends well."""
    commands = {
        "dvc": ["dvc", "repro"],
        "jobs": ["aeshield", "repro", "--jobs", 2],
        "cluster": ["aeshield", "repro", "--scheduler", killer.cluster.address],
    }
    moments = sorted(killer.random.randrange(n_stages - 3) for _ in range(KILLS - killer.done.total()))
    finished, torn = set(), False
    while True:
        mode = killer.random.choice(["jobs", "cluster"] if torn or not moments else list(commands))
        before = killer.done.total()
        with project.start(*commands[mode]) as run, ThreadPoolExecutor() as reader:
            reading = reader.submit(run.stdout.read)
            while run.poll() is None:
                due = moments and len(recorded(project)) >= moments[0]
                time.sleep(killer.random.uniform(0.2, 4) if due else 0.1)
                if due and run.poll() is None and killer.strike(run, mode):
                    moments.pop(0)
        output = reading.result()
        started = {name for names in re.findall(r"started +(\S+)|Running stage '(.*)'", output) for name in names}
        # DVC's run cache covers neither the stages that always run nor those that keep their outputs.
        assert not {
            name for name in started & finished if not name.startswith(("download", "survey", "plan", "publish"))
        }, output
        finished |= recorded(project)
        if run.returncode == 0:
            return
        if torn := killer.done.total() == before:  # only DVC leaves a file half written; see docs/pipeline.md
            assert "dvc.lock" in output or (mode == "dvc" and "RWLock" in output), output
            if "dvc.lock" in output:
                (project / "dvc.lock").unlink()


def test_random_kills_all_recover(study, tmp_path):
    seed = int(os.environ.get("KILL_SEED", random.randrange(10**6)))
    print(f"KILL_SEED={seed}")
    with DaskCluster(tmp_path / "cluster") as cluster:
        killer = Killer(cluster, seed)
        while killer.done.total() < KILLS:
            project = unrun_copy(study.folder, tmp_path / f"after {killer.done.total()}")
            run_through_kills(project, killer, len(study.locked()))
            assert_same_results(project, study)
    print(*(f"{count} × {kind}" for kind, count in sorted(killer.done.items())), sep="\n")
