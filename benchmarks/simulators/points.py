"""The workloads and sizes that are measured, and the numbers that every simulator is given for them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

WORKLOADS = {
    "train": "training step",
    "infer": "inference",
    "attack": "input gradient",
    "qae": "QAE training step",
    "reupload": "re-uploading training step",
}
OURS = "aeshield"
DEVICE = "aeshield.qubit"  # the QNode that PennyLane's devices get, on ours: shown, but no peer
PEERS = ("tensorcircuit", "pennylane-jax", "default.qubit", "lightning.qubit")

# Sizes are (qubits, layers, batch). Each line covers one axis's whole range.
LINES = {
    "qubits": [(qubits, 10, 64) for qubits in (4, 6, 8, 10, 12, 14)],
    "layers": [(8, layers, 64) for layers in (4, 10, 100, 300)],
    "batch": [(10, 10, batch) for batch in (1, 64, 256)],
}
_CORNERS = [(4, 4, 1), (14, 10, 1)]  # where our overhead, and our idle lanes, count most
_VQC100 = (10, 100, 256)


class Point(NamedTuple):
    workload: str
    qubits: int
    layers: int
    batch: int

    @property
    def classes(self) -> int:
        return min(self.qubits, 10)

    def is_within(self, other: "Point") -> bool:
        """Tell whether this is the other's workload, and no larger on any axis."""
        return self.workload == other.workload and all(a <= b for a, b in zip(self[1:], other[1:], strict=True))


class Problem(NamedTuple):
    """A point's numbers. `parameters` are the weights, and for re-uploading the scales and biases."""

    parameters: list[ndarray]
    inputs: ndarray
    labels: ndarray


class Task(NamedTuple):
    """`run` returns the logits or fidelities, and then the gradients. `between` is called between runs, untimed."""

    run: Callable[[], Sequence[Any]]
    between: Callable[[], object] = lambda: None


def all_points() -> list[Point]:
    """List the points, each after all that are smaller."""
    sizes = {*_CORNERS, *(size for line in LINES.values() for size in line)}
    points = [Point(workload, *size) for size in sizes for workload in WORKLOADS]
    points += [Point(workload, *_VQC100) for workload in ("train", "infer", "attack")]
    return sorted(points, key=lambda point: (2**point.qubits * point.layers * point.batch, point))


def quick_points() -> list[Point]:
    smallest = [Point(workload, *_CORNERS[0]) for workload in ("train", "attack")]
    return [*smallest, *(Point(workload, 8, 10, 64) for workload in WORKLOADS), Point("train", *_VQC100)]


def problem_at(point: Point) -> Problem:
    generator, shape = np.random.default_rng(0), (point.layers, point.qubits)
    parameters = [math.tau * generator.random((*shape, 3), np.float32)]
    if point.workload == "reupload":
        parameters += [math.pi * generator.random(shape, np.float32) for _ in ("scale", "bias")]
    width = point.qubits if point.workload == "reupload" else 2**point.qubits
    inputs = generator.random((point.batch, width), np.float32)
    return Problem(parameters, inputs, generator.integers(point.classes, size=point.batch))
