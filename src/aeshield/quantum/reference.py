"""The executor on PennyLane's `default.qubit`: float64, with torch's backpropagation."""

import pennylane as qml
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from aeshield.quantum.circuit import Circuit

_AMPLITUDES_A_CHUNK = 2**25  # backpropagation keeps a state for every gate: this many amplitudes are 0.5 GB


def evolve(circuit: Circuit, state: Tensor, weights: Tensor) -> Tensor:
    """Map states to final states (batch, 2, amplitudes), in the dtype of the weights."""
    size = 2**circuit.n_qubits
    state = pad(state.double(), (0, size - state.shape[2], 0, 2 - state.shape[1]))
    if not len(state):
        return (state * weights.sum()).to(weights.dtype)  # empty, but part of the graph

    @qml.qnode(qml.device("default.qubit", wires=circuit.n_qubits), interface="torch", diff_method="backprop")
    def node(amplitudes: Tensor, angles: Tensor) -> object:
        qml.StatePrep(amplitudes, range(circuit.n_qubits), validate_norm=False)
        apply_gates(circuit, angles)
        return qml.state()

    def run(chunk: Tensor) -> Tensor:
        final = node(torch.complex(*chunk.unbind(1)), weights.double()).reshape(-1, size)
        return torch.stack([final.real, final.imag], 1).to(weights.dtype)

    if not (torch.is_grad_enabled() and (state.requires_grad or weights.requires_grad)):
        return torch.cat([run(chunk) for chunk in state.split(_AMPLITUDES_A_CHUNK // 16 // size)])
    chunks = state.split(max(1, _AMPLITUDES_A_CHUNK // (size * circuit.n_layers * circuit.n_qubits)))
    if len(chunks) == 1:
        return run(state)
    return torch.cat([checkpoint(run, chunk, use_reentrant=False) for chunk in chunks])


def apply_gates(circuit: Circuit, weights: Tensor) -> None:
    """Queue the circuit's gates in the current QNode."""
    for layer, entangler in enumerate(circuit.entanglers):
        for wires in entangler:
            qml.CNOT(wires)
        if layer < circuit.n_layers:
            for wire, angles in enumerate(weights[layer]):
                qml.Rot(*angles, wires=wire)
