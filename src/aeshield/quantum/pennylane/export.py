"""A VQC, a QAE or an imported circuit as a PennyLane QNode, and as OpenQASM."""

import math
from typing import Any

import pennylane as qml
import torch
from torch import Tensor
from torch.nn.functional import pad

from aeshield.quantum.circuit import CHANNELS, adjoint_weights
from aeshield.quantum.encodings import embed
from aeshield.quantum.imported.model import Imported
from aeshield.quantum.imported.program import PHASE, Step
from aeshield.quantum.model import CircuitModel
from aeshield.quantum.noise import Noise, with_noise
from aeshield.quantum.pennylane.decomposition import decompose
from aeshield.quantum.pennylane.reference import apply_gates
from aeshield.quantum.pennylane.replay import replay
from aeshield.quantum.readout import z_words

_QASM_NAMES = {"RX": "rx", "RY": "ry", "RZ": "rz", "CNOT": "cx", "CZ": "cz"}


def to_qnode(model: CircuitModel | Imported, device: Any = None, **options: Any) -> Any:
    """Return a QNode with the model's present weights, shots and noise. It takes one image, or a batch of them.

    A VQC's gives a list of its logits, and an imported circuit's the list of its measurements. A QAE's gives the
    probabilities of the decoded wires and the SWAP test's ⟨Z⟩. `device` is a PennyLane device, or a name to which
    `options` go; by default `default.qubit`, or `default.mixed`.

    Noise needs a device with channels, so for hardware export `with_noise(model, shots=…)`. A QAE takes
    2 × `n_trash` + 1 more wires, the last being the SWAP test's ancilla. In an imported circuit the wires are numbered
    from 0, and a measurement in mid-circuit has become controlled gates.
    """
    image_shape = _input_shape(model)
    twin: Any = with_noise(model, shots=model.shots, noise=model.noise).cpu().double().requires_grad_(False)
    if device is None or isinstance(device, str):
        is_mixed = twin.noise != Noise() or any(step.name in CHANNELS for step in _steps_of(twin))
        n_trash = getattr(twin, "n_trash", 0)
        n_wires = twin.n_qubits + 2 * n_trash + bool(n_trash)
        device = qml.device(
            device or ("default.mixed" if is_mixed else "default.qubit"), **{"wires": n_wires} | options
        )
    elif options:
        raise ValueError(f"{', '.join(options)} can only go to a device that is given by its name.")
    pixels = math.prod(image_shape)

    def circuit(images: Any) -> Any:
        images = torch.as_tensor(images, device="cpu")
        alone = images.shape in ((pixels,), image_shape, image_shape[1:]) and images.shape != (1, pixels)
        rows = images.reshape(-1, pixels) if alone or isinstance(twin, Imported) else images
        return (replay if isinstance(twin, Imported) else _own_circuit)(twin, rows, 0 if alone else ...)

    return qml.set_shots(qml.QNode(circuit, device), twin.shots)


def to_qasm(model: CircuitModel | Imported, image: Tensor) -> str:
    """Return OpenQASM 2.0 that prepares one image, runs the model without noise, and measures wire i into c[i].

    Its gates are `rx`, `ry`, `rz`, `cx` and `cz`. An imported circuit's text ends before any turn into another basis,
    and cannot hold channels or a post-selection.
    """
    if image.numel() != math.prod(shape := _input_shape(model)):
        raise ValueError(f"to_qasm takes one image of shape {shape}, got {tuple(image.shape)}.")
    if not (image.isfinite().all() and all(weights.isfinite().all() for weights in model.parameters())):
        raise ValueError("to_qasm needs a finite image and finite weights.")
    node = to_qnode(with_noise(model))
    tape, n_wires = qml.workflow.construct_tape(node, level="top")(image.detach().flatten()), len(node.device.wires)
    lines = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{n_wires}];", f"creg c[{n_wires}];"]
    for gate in (gate for operation in tape.operations for gate in decompose(operation) if gate.name != PHASE):
        if gate.name not in _QASM_NAMES:
            raise ValueError(f"OpenQASM 2.0 has no gate for this circuit's {gate.name}. Use to_qnode.")
        angle = f"({float(gate.data[0]):.17e})" if gate.data else ""
        lines.append(f"{_QASM_NAMES[gate.name]}{angle} {','.join(f'q[{wire}]' for wire in gate.wires)};")
    return "\n".join([*lines, "measure q -> c;", ""])


def _input_shape(model: Any) -> tuple[int, ...]:
    if isinstance(model, Imported):
        return getattr(model, "image_shape", (model.program.formula.n_features,))
    if not isinstance(model, CircuitModel):
        raise TypeError(
            f"Only a VQC, a QAE or an imported circuit can be exported, got {type(model).__name__}. Pass that part."
        )
    return model.image_shape


def _steps_of(model: Any) -> list[Step]:
    return model.program.steps if isinstance(model, Imported) else []


def _own_circuit(model: Any, rows: Tensor, which: Any) -> Any:
    """Queue a VQC or a QAE for the rows `which`, and return its measurements."""
    n_qubits, n_trash, readout = model.n_qubits, getattr(model, "n_trash", 0), model.noise.readout
    wires, ancilla, angles = range(n_qubits), n_qubits + 2 * n_trash, rows.new_empty(0)
    if getattr(model, "uploads", None) is None:
        state = embed(rows, n_qubits, torch.float64)[:, 0]
        qml.StatePrep(pad(state, (0, 2**n_qubits - state.shape[1]))[which], wires)
    else:
        angles = model.uploads(rows)[which]
    apply_gates(model.circuit, model.weights, angles)
    if n_trash:
        _swap_trash(n_qubits, n_trash)
        apply_gates(model.decoder_circuit, adjoint_weights(model.weights), angles)
    if readout:
        for wire in (*wires, ancilla) if n_trash else wires:
            qml.BitFlip(readout, wire)
    if n_trash:
        return qml.probs(wires), qml.expval(qml.Z(ancilla))
    return [qml.expval(logit) for logit in _logits(model)]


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
