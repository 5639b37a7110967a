"""Time a training step of users' circuits on our PennyLane device and imported, beside PennyLane and Qiskit.

Goals: 50× `default.qubit` with templates and 15× gate by gate, at 10 qubits × 20 layers and a batch of 128, and faster
than `lightning.qubit` on every circuit. The exit status says whether they hold.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN
from simulators.points import Task
from simulators.timing import Timing, disagreement, time_task
from torch import Tensor, nn

import aeshield

TOLERANCE = 1e-3


def with_templates(inputs: Tensor, weights: Tensor) -> list[Any]:
    wires = range(weights.shape[1])
    qml.AngleEmbedding(inputs, wires)
    qml.StronglyEntanglingLayers(weights, wires)
    return [qml.expval(qml.Z(wire)) for wire in wires]


def gate_by_gate(inputs: Tensor, weights: Tensor) -> list[Any]:
    wires = range(weights.shape[1])
    for wire in wires:
        qml.RX(inputs[..., wire], wire)
    for layer in weights:
        for wire in wires:
            qml.RZ(layer[wire, 0], wire)
            qml.RY(layer[wire, 1], wire)
            qml.RZ(layer[wire, 2], wire)
        for wire in wires:
            qml.CNOT([wire, (wire + 1) % len(wires)])
    return [qml.expval(qml.Z(wire)) for wire in wires]


def qcnn(inputs: Tensor, weights: Tensor) -> list[Any]:
    """Each round has one filter of `U3`s and Ising gates on all neighbours, and pools by measuring every other wire."""
    wires = list(range((inputs.shape[-1] - 1).bit_length()))
    qml.AmplitudeEmbedding(inputs, wires, normalize=True)
    for angles in weights:
        for pair in [*pairwise(wires)][::2] + [*pairwise(wires)][1::2]:
            qml.U3(*angles[:3], pair[0])
            qml.U3(*angles[3:6], pair[1])
            for gate, angle in zip((qml.IsingXX, qml.IsingYY, qml.IsingZZ), angles[6:9], strict=True):
                gate(angle, pair)
        for kept, dropped in zip(wires[::2], wires[1::2], strict=False):
            qml.cond(qml.measure(dropped), qml.Rot)(*angles[9:], kept)
        wires = wires[::2]
    return [qml.expval(qml.Z(wire)) for wire in wires]


class Case(NamedTuple):
    function: Callable[..., Any]
    n_qubits: int
    n_features: int
    shape: tuple[int, ...]
    batch: int
    goal: int = 1  # over `default.qubit`


CASES = {
    "templates, 10 × 20": Case(with_templates, 10, 10, (20, 10, 3), 128, goal=50),
    "gate by gate, 10 × 20": Case(gate_by_gate, 10, 10, (20, 10, 3), 128, goal=15),
    "templates, 4 × 4": Case(with_templates, 4, 4, (4, 4, 3), 32),
    "QCNN, 8 qubits": Case(qcnn, 8, 2**8, (2, 12), 64),
    "QCNN, 8 qubits, one input": Case(qcnn, 8, 2**8, (2, 12), 1),
    "QCNN, 12 qubits": Case(qcnn, 12, 2**12, (2, 12), 64),
    "QCNN, 14 qubits, one input": Case(qcnn, 14, 2**14, (2, 12), 1),
}


def timed(model: nn.Module, inputs: Tensor, reference: Timing | None = None) -> Timing:
    """Time the outputs and the weights' gradient. As in training, no step sees the weights of the last."""
    (weights,) = model.parameters()

    def step() -> list[Tensor]:
        return [outputs := model(inputs), *torch.autograd.grad(outputs.square().mean(), weights)]

    timing = time_task(Task(step, weights.detach().neg_))
    if reference and not disagreement(reference.answers, timing.answers) <= TOLERANCE:
        raise SystemExit(f"The answers of {model} differ from ours.")
    return timing


def beside_pennylane(name: str, case: Case) -> bool:
    """Print a row, and tell whether it meets the goals."""
    inputs, weights = torch.rand(case.batch, case.n_features).squeeze(0), torch.rand(case.shape)

    def layer_on(device: str, method: str = "best", **options: Any) -> nn.Module:
        node = qml.QNode(case.function, qml.device(device, wires=case.n_qubits, **options), diff_method=method)
        if method == "adjoint":  # with which `lightning.qubit` does not defer measurements by itself
            node = qml.defer_measurements(node.update(device_vjp=True))
        return qml.qnn.TorchLayer(node, {"weights": case.shape}, {"weights": weights.clone()})

    ours = timed(layer_on("aeshield.qubit"), inputs)
    check = partial(timed, inputs=inputs, reference=ours)
    imported = check(aeshield.from_pennylane(layer_on("default.qubit"), inputs[:2] if case.batch > 1 else inputs))
    peers = check(layer_on("default.qubit")), check(layer_on("lightning.qubit", "adjoint", c_dtype=np.complex64))
    default, lightning = (peer.seconds / ours.seconds for peer in peers)
    times = [f"{1e3 * each.seconds:,.1f}" for each in (ours, imported, *peers)]
    cells = [name, str(case.batch), *times, f"{default:.0f}×, {lightning:.1f}×", f"{ours.first_seconds:.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return default >= case.goal and lightning > 1


def beside_qiskit(n_qubits: int, batch: int) -> None:
    """Qiskit's exact estimator, with its default gradient by parameter shift."""
    features, ansatz = zz_feature_map(n_qubits), real_amplitudes(n_qubits)
    network = EstimatorQNN(
        circuit=features.compose(ansatz),
        input_params=features.parameters,
        weight_params=ansatz.parameters,
        estimator=StatevectorEstimator(),
        default_precision=0,
    )
    connector, inputs = TorchConnector(network), torch.rand(batch, n_qubits)
    ours = timed(aeshield.from_qiskit(connector), inputs)
    theirs = timed(connector, inputs, ours)
    cells = f"{1e3 * ours.seconds:.1f} | {1e3 * theirs.seconds:,.0f} | {theirs.seconds / ours.seconds:,.0f}×"
    print(f"| {n_qubits} | {batch} | {cells} |", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    print(
        "| circuit | batch | `aeshield.qubit` | imported | `default.qubit` | `lightning.qubit` | speed-up | first, s |"
    )
    print("|---|" + 7 * "--:|")
    missed = [name for name, case in CASES.items() if not beside_pennylane(name, case)]
    print("\n| qubits | batch | `from_qiskit` | `EstimatorQNN` | speed-up |\n|" + 5 * "--:|")
    for n_qubits in (4, 8):
        beside_qiskit(n_qubits, 16)
    if missed:
        raise SystemExit(f"These miss their goal: {'; '.join(missed)}.")
