"""The executor on PennyLane's `default.qubit` and `default.mixed`: float64, with torch's backpropagation."""

import pennylane as qml
import torch
from torch import Tensor
from torch.nn.functional import pad

from aeshield.quantum.chunks import in_chunks, needs_gradient
from aeshield.quantum.circuit import CHANNELS, UPLOADS, Circuit


def evolve(circuit: Circuit, state: Tensor, weights: Tensor, angles: Tensor) -> Tensor:
    """Map states to final states (batch, 2, amplitudes), or with channels to probabilities (batch, amplitudes)."""
    size, wires = 2**circuit.n_qubits, range(circuit.n_qubits)
    state = pad(state.double(), (0, size - state.shape[2], 0, 2 - state.shape[1]))
    if not len(state):  # empty, but part of the graph
        return ((state[:, 0] if circuit.is_noisy else state) * (weights.sum() + angles.sum())).to(weights.dtype)
    device = qml.device("default.mixed" if circuit.is_noisy else "default.qubit", wires=wires)

    @qml.qnode(device, interface="torch", diff_method="backprop")
    def node(amplitudes: Tensor, weights: Tensor, angles: Tensor) -> object:
        qml.StatePrep(amplitudes, wires, validate_norm=False)
        apply_gates(circuit, weights, angles)
        return qml.state()

    def run(state: Tensor, angles: Tensor) -> Tensor:
        final = node(torch.complex(*state.unbind(1)), weights.double(), angles.double())
        if circuit.is_noisy:  # on this device `qml.probs` has NaN gradients where a probability is 0
            return final.reshape(-1, size, size).diagonal(dim1=1, dim2=2).real.to(weights.dtype)
        return torch.view_as_real(final.reshape(-1, size)).mT.contiguous().to(weights.dtype)

    # Backpropagation keeps a state for every gate with a parameter.
    gates = circuit.n_layers * circuit.n_qubits + sum(len(stage.singles) for stage in circuit.stages)
    kept = gates if needs_gradient(state, weights, angles) else 0
    return in_chunks(run, state, angles, state_bytes=16 * size ** (1 + circuit.is_noisy), states_kept=kept)


def apply_gates(circuit: Circuit, weights: Tensor, angles: Tensor) -> None:
    """Queue the circuit's gates in the current QNode. `angles` are (uploads,) or (batch, uploads)."""
    uploads = iter(angles.unbind(-1))
    for layer, block in enumerate(circuit.blocks):
        for name, wires, strength in block:
            parameters = [next(uploads)] if name in UPLOADS else [strength] if name in CHANNELS else []
            getattr(qml, name)(*parameters, wires=wires)
        if layer < circuit.n_layers:
            for wire, rotation in enumerate(weights[layer]):
                qml.Rot(*rotation, wires=wire)
