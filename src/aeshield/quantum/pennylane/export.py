"""A VQC or a QAE as a PennyLane QNode, and as OpenQASM."""

from typing import Any

import pennylane as qml
import torch
from torch import Tensor
from torch.nn.functional import pad

from aeshield.quantum.circuit import adjoint_weights
from aeshield.quantum.encodings import embed
from aeshield.quantum.model import CircuitModel
from aeshield.quantum.noise import with_noise
from aeshield.quantum.pennylane.decomposition import decompose
from aeshield.quantum.pennylane.reference import apply_gates
from aeshield.quantum.readout import z_words

_QASM_NAMES = {"RX": "rx", "RY": "ry", "RZ": "rz", "CNOT": "cx", "CZ": "cz"}


def to_qnode(model: CircuitModel, device: Any = None, **options: Any) -> Any:
    """Return a QNode with the model's present weights, shots and noise. It takes one image, or a batch of them.

    A VQC's gives a list of its logits. A QAE's gives the probabilities of the decoded wires and the SWAP test's ⟨Z⟩.
    `device` is a PennyLane device, or a name to which `options` go; by default `default.qubit`, or `default.mixed`.
    """
    _check_model(model)
    twin: Any = with_noise(model, shots=model.shots, noise=model.noise).cpu().double().requires_grad_(False)
    n_qubits, n_trash, readout = twin.n_qubits, getattr(twin, "n_trash", 0), twin.noise.readout
    wires, ancilla = range(n_qubits), n_qubits + 2 * n_trash
    if device is None or isinstance(device, str):
        name = device or ("default.mixed" if twin.circuit.is_noisy or readout else "default.qubit")
        device = qml.device(name, **{"wires": ancilla + bool(n_trash)} | options)
    elif options:
        raise ValueError(f"{', '.join(options)} can only go to a device that is given by its name.")
    pixels = torch.Size(twin.image_shape).numel()

    def circuit(images: Any) -> Any:
        images = torch.as_tensor(images, device="cpu")
        alone = images.shape in ((pixels,), twin.image_shape, twin.image_shape[1:]) and images.shape != (1, pixels)
        rows = images.reshape(1, -1) if alone else images
        angles = rows.new_empty(0)
        if getattr(twin, "uploads", None) is None:
            state = embed(rows, n_qubits, torch.float64)[:, 0]
            qml.StatePrep(pad(state, (0, 2**n_qubits - state.shape[1]))[0 if alone else ...], wires)
        else:
            angles = twin.uploads(rows)[0 if alone else ...]
        apply_gates(twin.circuit, twin.weights, angles)
        if n_trash:
            _swap_trash(n_qubits, n_trash)
            apply_gates(twin.decoder_circuit, adjoint_weights(twin.weights), angles)
        if readout:
            for wire in (*wires, ancilla) if n_trash else wires:
                qml.BitFlip(readout, wire)
        if n_trash:
            return qml.probs(wires), qml.expval(qml.Z(ancilla))
        return [qml.expval(logit) for logit in _logits(twin)]

    return qml.set_shots(qml.QNode(circuit, device), twin.shots)


def to_qasm(model: CircuitModel, image: Tensor) -> str:
    """Return OpenQASM 2.0 that prepares one image, runs the model without noise, and measures wire i into c[i]."""
    _check_model(model)
    if image.numel() != torch.Size(model.image_shape).numel():
        raise ValueError(f"to_qasm takes one image of shape {model.image_shape}, got {tuple(image.shape)}.")
    if not (image.isfinite().all() and all(weights.isfinite().all() for weights in model.parameters())):
        raise ValueError("to_qasm needs a finite image and finite weights.")
    node = to_qnode(with_noise(model))
    tape, n_wires = qml.workflow.construct_tape(node, level="top")(image.detach().flatten()), len(node.device.wires)
    lines = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{n_wires}];", f"creg c[{n_wires}];"]
    for gate in (gate for operation in tape.operations for gate in decompose(operation)):
        angle = f"({float(gate.data[0]):.17e})" if gate.data else ""
        lines.append(f"{_QASM_NAMES[gate.name]}{angle} {','.join(f'q[{wire}]' for wire in gate.wires)};")
    return "\n".join([*lines, "measure q -> c;", ""])


def _check_model(model: Any) -> None:
    if not isinstance(model, CircuitModel):
        raise TypeError(f"Only a VQC or a QAE can be exported, got {type(model).__name__}. Pass that part of it.")


def _swap_trash(n_qubits: int, n_trash: int) -> None:
    """Swap the trash for fresh wires, and test it against further fresh ones. The last wire is the test's ancilla."""
    ancilla = n_qubits + 2 * n_trash
    qml.Hadamard(ancilla)
    for fresh in range(n_qubits, n_qubits + n_trash):
        qml.SWAP([fresh - n_trash, fresh])
        qml.CSWAP([ancilla, fresh, fresh + n_trash])
    qml.Hadamard(ancilla)


def _logits(vqc: Any) -> list[Any]:
    """Write each logit as an observable."""
    if vqc.head is None:
        words = z_words(vqc.n_qubits, vqc.n_classes)
        sums = [{word: 1.0} for word in words] + [{(): 0.0}] * (vqc.n_classes - len(words))
    else:
        words = [(), *z_words(vqc.n_qubits, vqc.n_qubits)]
        rows = torch.cat([vqc.head.bias[:, None], vqc.head.weight], 1).tolist()
        sums = [dict(zip(words, row, strict=True)) for row in rows]
    return [
        qml.pauli.PauliSentence(
            {qml.pauli.PauliWord(dict.fromkeys(word, "Z")): vqc.logit_scale * factor for word, factor in terms.items()}
        ).operation(wire_order=[0])
        for terms in sums
    ]
