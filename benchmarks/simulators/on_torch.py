"""The simulators that torch drives: ours, and PennyLane's `default.qubit` and `lightning.qubit`."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from simulators.points import OURS, Point, Problem, Task


def task_for(simulator: str, point: Point, problem: Problem) -> Task:
    learns = point.workload not in ("infer", "attack")
    if simulator == OURS:
        model, parameters = _ours(point, problem)
    else:
        parameters = [torch.tensor(values) for values in problem.parameters]
        model = _pennylane(simulator, point, parameters)
    for parameter in parameters:
        parameter.requires_grad_(learns)
    inputs = torch.tensor(problem.inputs, requires_grad=point.workload == "attack")
    labels = None if point.workload == "qae" else torch.tensor(problem.labels)
    if point.workload == "infer":
        return Task(lambda: [model(inputs)])
    if learns:
        return training_task(model, inputs, labels, parameters)
    return gradient_task(model, inputs, labels, [inputs])


def gradient_task(
    model: Callable[[Tensor], Tensor], inputs: Tensor, labels: Tensor | None, leaves: Sequence[Tensor]
) -> Task:
    """Differentiate the cross-entropy, or without labels the mean infidelity."""

    def run() -> list[Tensor]:
        outputs = model(inputs)
        loss = 1 - outputs.mean() if labels is None else cross_entropy(outputs, labels)
        return [outputs, *torch.autograd.grad(loss, leaves)]

    return Task(run)


def training_task(
    model: Callable[[Tensor], Tensor], inputs: Tensor, labels: Tensor | None, parameters: Sequence[Tensor]
) -> Task:
    """As in training, no step sees the weights of the last, so nothing that was made from them is reused."""
    return Task(gradient_task(model, inputs, labels, parameters).run, parameters[0].detach().neg_)


def _ours(point: Point, problem: Problem) -> tuple[Callable[[Tensor], Tensor], list[Tensor]]:
    """Return our model's function from images to logits or fidelities, and its parameters."""
    from aeshield import QAE, VQC

    model: QAE | VQC
    if point.workload == "qae":
        model = QAE(n_qubits=point.qubits, n_layers=point.layers, ranges=1)
    else:
        model = VQC(
            n_qubits=point.qubits,
            n_layers=point.layers,
            n_classes=point.classes,
            ranges=1,
            encoding="reuploading" if point.workload == "reupload" else "amplitude",
        )
    parameters: list[Tensor] = list(model.parameters())
    for parameter, values in zip(parameters, problem.parameters, strict=True):
        parameter.detach().copy_(torch.from_numpy(values))
    return model.trash_fidelity if isinstance(model, QAE) else model, parameters


def _pennylane(name: str, point: Point, parameters: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """`default.qubit` broadcasts the batch and backpropagates. `lightning.qubit` takes one adjoint pass an image."""
    import pennylane as qml

    wires, is_lightning = range(point.qubits), name == "lightning.qubit"
    device = qml.device(name, wires=wires, **{"c_dtype": np.complex64} if is_lightning else {})
    method = {"diff_method": "adjoint", "device_vjp": True} if is_lightning else {"diff_method": "backprop"}

    @qml.qnode(device, interface="torch", **{"diff_method": None} if point.workload == "infer" else method)
    def circuit(inputs: Tensor, weights: Tensor, *uploads: Tensor) -> list[object]:
        if uploads:
            for layer, scale, bias in zip(weights, *uploads, strict=True):
                qml.AngleEmbedding(scale * inputs + bias, wires, rotation="Y")
                qml.StronglyEntanglingLayers(layer[None], wires, ranges=[1])
        else:
            qml.AmplitudeEmbedding(inputs, wires, normalize=True)
            qml.StronglyEntanglingLayers(weights, wires, ranges=[1] * point.layers)
        return [qml.expval(qml.Z(wire)) for wire in (wires[-1:] if point.workload == "qae" else wires[: point.classes])]

    def model(inputs: Tensor) -> Tensor:
        if is_lightning and inputs.requires_grad:  # its gates for the state give NaN gradients from float32
            inputs = inputs.double()
        means = torch.stack(circuit(inputs[0] if point.batch == 1 else inputs, *parameters), -1).view(point.batch, -1)
        return (1 + means[:, 0]) / 2 if point.workload == "qae" else means

    return model
