"""Time `aeshield repro`: against `dvc repro` on the smoke preset, and what it costs to hand one stage over.

    python benchmarks/parallel.py [speedup] [handover]

Both need a quiet machine. `speedup` needs two cores, and MNIST in data/raw or from one of its sources.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from aeshield.pipeline.params.trees import read_yaml
from aeshield.pipeline.project.presets import copy_project
from aeshield.pipeline.project.repository import init_dvc

ROOT = Path(__file__).resolve().parents[1]
N_STAGES = 128
N_WORKERS = 64


def speedup(home: Path) -> None:
    """Each run starts with empty DVC caches, and with the data in place and the kernels compiled."""
    changes = read_yaml(ROOT / "presets/smoke.yaml"), {"threads": 1}
    warm = new_project(home / "warm", ROOT, *changes)
    if (ROOT / "data/raw/mnist").exists():
        shutil.copytree(ROOT / "data/raw/mnist", warm / "data/raw/mnist")
    seconds(warm, "dvc repro train@mnist-0-vqc100")
    times = {}
    for command in ("dvc repro", "aeshield repro --jobs 2"):
        project = new_project(home / command.split()[0], warm)
        shutil.copytree(warm / "data/raw", project / "data/raw")
        times[command] = seconds(project, command)
        print(f"{command}: {times[command]:.1f} s for {len(read_yaml(project / 'dvc.lock')['stages'])} stages")
    print(f"speed-up: {times['dvc repro'] / times['aeshield repro --jobs 2']:.2f}")
    tables = {(home / name / "metrics/results.csv").read_bytes() for name in ("dvc", "aeshield")}
    assert len(tables) == 1, "the two runs' results differ"


def handover(home: Path) -> None:
    """Stages that do nothing, with the code, a dataset's size and a model's size of real ones."""
    with cluster(home, threads=N_WORKERS) as address:
        for name, options in {"one machine": f"--jobs {N_WORKERS}", "a cluster": f"--scheduler {address}"}.items():
            few, many = (idle_stages(home, n, options, sleep=0) for n in (8, 8 + N_STAGES))
            cost = (many - few) / N_STAGES
            print(f"{name}: {1000 * cost:.0f} ms a stage, and {few - 8 * cost:.1f} s a run")
            total = idle_stages(home, N_STAGES, options, sleep=10)
            print(f"  {N_STAGES} stages of 10 s on {N_WORKERS} threads: {total:.1f} s, against 20 s with no cost")


def idle_stages(home: Path, n: int, options: str, *, sleep: int) -> float:
    project = new_project(Path(tempfile.mkdtemp(dir=home)), ROOT)
    stage = {
        "cmd": f"sleep {sleep} && mkdir -p data && head -c 500000 /dev/urandom > data/model${{item}}",
        "deps": ["dataset"],
        "params": ["threads"],
        "outs": ["data/model${item}"],
    }
    (project / "dataset").write_bytes(os.urandom(5_000_000))
    (project / "dvc.yaml").write_text(json.dumps({"stages": {"idle": {"foreach": list(range(n)), "do": stage}}}))
    total = seconds(project, f"aeshield repro {options}")
    shutil.rmtree(project)
    return total


def new_project(folder: Path, root: Path, *changes: object) -> Path:
    copy_project(root, folder, *changes)
    shutil.copy(ROOT / ".gitignore", folder)
    seconds(folder, "git init")
    init_dvc(folder)
    return folder


def seconds(folder: Path, command: str) -> float:
    started = time.perf_counter()
    run = subprocess.run(command.split(), cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if run.returncode:
        sys.exit(run.stdout)
    return time.perf_counter() - started


@contextmanager
def cluster(home: Path, *, threads: int) -> Iterator[str]:
    file = home / "scheduler.json"
    listening = "--host 127.0.0.1 --protocol tcp --no-dashboard --dashboard-address 127.0.0.1:0"
    with ExitStack() as stack:
        for words in ("scheduler --port 0", f"worker --no-nanny --nthreads {threads} --local-directory worker"):
            command = f"dask {words} {listening} --scheduler-file {file.name}".split()
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=home, stderr=subprocess.DEVNULL)).kill)
        while not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"]


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for part in sys.argv[1:] or ["speedup", "handover"]:
        with tempfile.TemporaryDirectory() as folder:
            {"speedup": speedup, "handover": handover}[part](Path(folder))
