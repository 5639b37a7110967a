"""Projects and Dask clusters made of real processes, for the tests here and in tests/long."""

import io
import json
import os
import subprocess
import sys
import time
import warnings
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import psutil
from dvc.repo import Repo

from aeshield.cli import main
from aeshield.pipeline.params.trees import read_yaml
from aeshield.pipeline.project.repository import init_dvc

ROOT = Path(__file__).parents[3]
BIN = Path(sys.executable).parent


def isolating_variables(home):
    """Give an environment with no git identity, no DVC settings of the user's, and this Python first."""
    return {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "DVC_GLOBAL_CONFIG_DIR": str(home / "dvc"),
        "DVC_SITE_CACHE_DIR": str(home / "dvc"),
        "DVC_NO_ANALYTICS": "1",
    }


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def is_dead(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Project:
    def __init__(self, folder, **env):
        self.folder, self.env = folder, env

    def __truediv__(self, path):
        return self.folder / path

    @contextmanager
    def start(self, *command):
        """Start a command in a session of its own, as a terminal would, and leave nothing of it running."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "stdin": subprocess.DEVNULL}
        command = list(map(str, command))
        with subprocess.Popen(
            command, cwd=self.folder, env=os.environ | self.env, start_new_session=True, **pipes
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, 9)

    def run(self, *command, fails=False):
        with self.start(*command) as process:
            output, _ = process.communicate()
        assert bool(process.returncode) == fails, output
        return output

    def aeshield(self, *arguments, fails=False):
        """Run the command in this process, which spares a second of imports. Its stages are real processes."""
        quiet = warnings.catch_warnings(action="ignore", category=DeprecationWarning)  # as Python is outside pytest
        with chdir(self.folder), quiet, redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
            status = main(list(map(str, arguments)))
        assert fails in (None, bool(status)), output.getvalue()
        return output.getvalue()

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "--message=test")

    def edit(self, path, old, new):
        text = (self / path).read_text()
        assert old in text
        (self / path).write_text(text.replace(old, new))

    def stale(self):
        with chdir(self.folder), Repo() as repo:
            return set(repo.status()) - {"survey", "plan"}  # which run every time

    def locked(self):
        return read_yaml(self / "dvc.lock")["stages"] if (self / "dvc.lock").exists() else {}


_TOY = {
    "dvc.yaml": """\
stages:
  first:
    cmd: sh step.sh first && head -1 input.txt > first.txt
    deps: [step.sh, input.txt]
    outs: [first.txt]
  middle:
    foreach: ${names}
    do:
      cmd: sh step.sh ${key} && mkdir -p parts/${key} && cp first.txt parts/${key} &&
        ./say ${item.word} > parts/${key}/w
      deps: [step.sh, say, first.txt]
      params: ["names.${key}"]
      outs: ["parts/${key}"]
  last:
    cmd: sh step.sh last && cat parts/*/* > last.txt
    deps: [step.sh, parts]
    outs:
      - last.txt: {cache: false}
""",
    "params.yaml": "names:\n  a: {word: one, lr: 1e-3}\n  b: {word: two, sizes: [1, 2]}\n  c: {word: three, n: null}\n",
    ".gitignore": "/first.txt\n/parts\n",
    "input.txt": "head\nrest\n",
    "say": '#!/bin/sh\necho "$1"\n',
    # Each step logs itself, and waits or fails if the test says so.
    "step.sh": """\
echo "$1 $$ $PPID ${CUDA_VISIBLE_DEVICES:--} $PWD" >> "$TOY/log"
while [ -e "$TOY/hold $1" ]; do sleep 0.02; done
if [ -e "$TOY/fail $1" ]; then echo "Error: $1 is broken"; exit 3; fi
""",
}


class Toy(Project):
    """Five stages that cost nothing: first, then a, b and c side by side, then last. $TOY is its controls' folder."""

    RESULT = "head\none\nhead\ntwo\nhead\nthree\n"

    def __init__(self, folder):
        super().__init__(folder)
        self.controls = Path(os.environ["TOY"])
        folder.mkdir()
        for name, text in _TOY.items():
            (folder / name).write_text(text)
        (folder / "say").chmod(0o755)
        self.run("git", "init")
        init_dvc(folder)

    def hold(self, *steps):
        for step in steps:
            (self.controls / f"hold {step}").touch()

    def release(self):
        for file in [*self.controls.glob("hold *"), *self.controls.glob("fail *")]:
            file.unlink()

    def log(self):
        """Give each start of a step: its name, its process, its command's shell, its GPU and its folder."""
        log = self.controls / "log"
        return [line.split(" ", 4) for line in log.read_text().splitlines()] if log.exists() else []

    def running(self, step, *, nth=1):
        return wait_for(lambda: [entry for entry in self.log() if entry[0] == step][nth - 1 :])[0]

    def ran(self):
        """Give the steps that started since the last call."""
        steps = sorted(entry[0] for entry in self.log())
        (self.controls / "log").unlink(missing_ok=True)
        return steps

    def assert_done(self, result=RESULT):
        assert (self / "last.txt").read_text() == result
        assert not self.stale()


class DaskCluster:
    """A scheduler and workers as the `dask` command starts them. `inside` is a prefix, such as `ip netns exec a`."""

    def __init__(self, home, *, host="127.0.0.1", inside=()):
        self._home, self._processes = home, []
        home.mkdir()
        file = home / "scheduler.json"
        self._start(inside, host, "scheduler", "--port", "0", "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self, name, *, host="127.0.0.1", inside=()):
        options = ["--no-nanny", "--nthreads", "1", "--name", name, "--local-directory", self._home / name]
        return self._start(inside, host, "worker", self.address, *options)

    def _start(self, inside, host, *words):
        # Given no host, Dask would look for the address that leads to the internet.
        listening = ["--host", host, "--protocol", "tcp", "--no-dashboard", "--dashboard-address", f"{host}:0"]
        command = [*inside, BIN / "dask", *words, *listening]
        with (self._home / "log").open("a") as log:
            self._processes.append(subprocess.Popen(command, cwd=self._home, stdout=log, stderr=log))
        return self._processes[-1]

    def kill_scheduler(self):
        self._processes[0].kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
