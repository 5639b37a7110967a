"""The simulators that torch drives, on a GPU. A call ends when the GPU has finished."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from simulators import on_torch
from simulators.points import AUTOGRAD, GRAPH, Point, Problem, Task


def task_for(simulator: str, point: Point, problem: Problem) -> Task:
    with torch.device("cuda"):
        task = on_torch.task_for(AUTOGRAD if simulator == GRAPH else simulator, point, problem)
    run = _captured(task.run) if simulator == GRAPH else task.run
    return Task(partial(_finish, run), partial(_finish, task.between))


def _captured(run: Callable[[], Any]) -> Callable[[], Any]:
    run()  # nothing can be compiled or copied to the GPU during a capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = run()

    def replay() -> Any:
        graph.replay()
        return results

    return replay


def _finish(run: Callable[[], Any]) -> Any:
    results = run()
    torch.cuda.synchronize()
    return results
