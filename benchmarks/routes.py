"""Time whole jobs with each of the simulator's routes, and with the one that would serve in its place.

python benchmarks/routes.py    # needs a quiet machine; exits with 1 if a route doubles the speed of none of its jobs
"""

import stages  # noqa: F401  # isort: skip  # sets the process up as the pipeline does

import io
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from unittest.mock import patch

import torch

from aeshield import VQC, evaluate, fit
from aeshield.quantum import simulator
from aeshield.quantum.routes import Route, choose_route


def train_one_by_one(n_qubits: int, count: int) -> None:
    model = VQC(n_qubits=n_qubits, n_layers=4, n_classes=2)
    fit(model, torch.rand(count, *model.image_shape), torch.arange(count) % 2, epochs=1, batch_size=1)


def attack(width: int, count: int, **options: object) -> None:
    model, images = VQC(n_classes=10, **options), torch.rand(count, width)
    evaluate(model, images, model(images).argmax(1), eps=[0.002, 0.005])


JOBS: dict[Route, dict[str, Callable[[], None]]] = {
    "single": {
        f"`fit` on one input at a time, {n_qubits} qubits": partial(train_one_by_one, n_qubits, count)
        for n_qubits, count in ((14, 200), (17, 30), (20, 4))
    },
    "matrix": {
        "`evaluate`, 10 qubits and 100 layers": partial(attack, 1024, 250, n_qubits=10, n_layers=100),
        "`evaluate`, 8 qubits and 1,200 layers": partial(attack, 256, 250, n_qubits=8, n_layers=1200),
    },
    "forms": {
        "`evaluate`, 32 features on 10 qubits and 60 layers": partial(attack, 32, 1000, n_qubits=10, n_layers=60),
        "`evaluate`, 6 qubits and 20 noisy layers": partial(
            attack, 64, 100, n_qubits=6, n_layers=20, noise={"depolarizing": 0.01}
        ),
    },
}


def seconds(job: Callable[[], None]) -> float:
    times = []
    for _ in range(2):
        torch.manual_seed(0)
        started = time.perf_counter()
        with redirect_stderr(io.StringIO()):
            job()
        times.append(time.perf_counter() - started)
    return min(times)


def without(route: Route, circuit, state: torch.Tensor, weights: torch.Tensor, n_outputs: int) -> Route:
    chosen = choose_route(circuit, state, weights, n_outputs)
    if chosen == route:
        chosen = choose_route(circuit, state, weights, 0)
    return "tiles" if chosen == route else chosen


if __name__ == "__main__":
    print("| route | job | with it, s | without, s | gain |\n|---|---|--:|--:|--:|")
    idle = set(JOBS)
    for route, jobs in JOBS.items():
        for name, job in jobs.items():
            fast = seconds(job)
            with patch.object(simulator, "choose_route", partial(without, route)):
                slow = seconds(job)
            print(f"| `{route}` | {name} | {fast:.2f} | {slow:.2f} | {slow / fast:.1f}× |", flush=True)
            idle -= {route} if slow >= 2 * fast else set()
    if idle:
        raise SystemExit(f"These routes double no job's speed: {', '.join(idle)}.")
