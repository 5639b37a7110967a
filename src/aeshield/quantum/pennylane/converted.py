"""A user's circuit on our simulator."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from pydantic import validate_call
from torch import Tensor, nn

from aeshield.core.torch_modes import eager, full_precision
from aeshield.quantum.circuit import Circuit, Gate
from aeshield.quantum.encodings import normalised
from aeshield.quantum.measurement import Measurement
from aeshield.quantum.noise import Noise, Shots
from aeshield.quantum.pennylane.formula import Formula
from aeshield.quantum.readout import product

Step = tuple[Gate, int | None]  # a gate, and for a rotation the id of its angle in the formula
_PHI, _THETA, _OMEGA = range(3)


@dataclass(frozen=True)
class Setting:
    """One run of the circuit: the rotations into its basis, and what its readings add to the outputs."""

    turns: list[Step]
    observables: Tensor  # (amplitudes, some outputs)
    columns: Tensor  # which outputs those are
    marginals: list[Tensor]  # for each `probs`, the output (amplitudes,) that each reading counts towards


@dataclass(frozen=True)
class Recording:
    """All that `Converted` needs of a `TorchLayer`, but its weights."""

    n_qubits: int
    n_features: int
    n_outputs: int
    formula: Formula
    state: Tensor  # the ids of the first state's leading amplitudes
    normalizes: bool  # whether PennyLane scales that state to unit norm
    embeds_input: bool  # whether it is the input, times a number
    runs: list[tuple[list[Step], bool]]  # the gates, and whether a layer ends after them
    settings: list[Setting]

    @property
    def angles(self) -> Tensor:
        """The ids of the gates' angles, in order."""
        return torch.tensor([key for run, _ in self.runs for _, key in run if key is not None], dtype=torch.long)


class Converted(nn.Module):
    """What `from_pennylane` returns. It has the layer's parameters, under their names, and gives the layer's shapes."""

    def __init__(
        self, recording: Recording, weights: Mapping[str, Tensor], output_shape: tuple[int, ...], *, stacked: bool
    ) -> None:
        super().__init__()
        self._recording, self._output_shape, self._stacked = recording, output_shape, stacked
        self.n_qubits = recording.n_qubits
        self._state = recording.formula.gather(recording.state)
        dtype = next((weight.dtype for weight in weights.values()), torch.get_default_dtype())
        self.register_buffer("_like", torch.empty(0, dtype=dtype), persistent=False)
        for name, weight in weights.items():
            self.register_parameter(name, nn.Parameter(weight.detach().clone(), weight.requires_grad))
        self.set_noise()

    @validate_call
    def set_noise(self, *, shots: Shots = None, noise: Noise | None = None) -> None:
        """From now on, take this many shots in each basis, of a device with this noise."""
        noise = noise or Noise()
        runs = [_Run(self._recording, setting, shots, noise) for setting in self._recording.settings]
        self._runs = nn.ModuleList(runs).to(self.get_buffer("_like"))
        self.shots, self.noise = shots, noise

    @eager
    def forward(self, inputs: Tensor) -> Tensor:
        """Map inputs (..., features) to what the layer gives for them."""
        if inputs.shape[-1:] != (self._recording.n_features,):
            raise ValueError(
                f"This circuit takes inputs (..., {self._recording.n_features}), as in its example, got "
                f"{tuple(inputs.shape)}. Put torch.nn.Flatten() before it for images."
            )
        values, state = self._evaluate(inputs.reshape(-1, inputs.shape[-1]))
        # PennyLane leaves a state of unit norm as it is, and the trace may have seen just such a one.
        unit = normalised(state)
        outputs = torch.stack([run(values, unit) for run in self._runs]).sum(0)
        if not self._recording.normalizes:
            outputs = outputs * state.square().sum((1, 2))[:, None]
        outputs = outputs.view((*inputs.shape[:-1], *self._output_shape))
        outputs = outputs.movedim(-2, 0) if self._stacked else outputs
        return outputs.to(inputs.dtype) if inputs.is_floating_point() else outputs

    @torch.no_grad()
    def quadratic_forms(self, width: int | None = None) -> Tensor:
        """Return float64 A (outputs, features, features) with which output c of x is xᵀ A[c] x / xᵀx, or refuse."""
        width = width or self._recording.n_features
        if not self._recording.embeds_input:
            raise ValueError(
                "This circuit does not start from its inputs as amplitudes, as AmplitudeEmbedding(inputs, …, "
                "normalize=True) does, so its outputs are no quadratic forms and have no certificate. Use evaluate."
            )
        values, _ = self._evaluate(self.get_buffer("_like").new_ones(1, width))
        return torch.stack([run.quadratic_forms(values, width) for run in self._runs]).sum(0)  # type: ignore[operator]

    def extra_repr(self) -> str:
        return f"n_qubits={self._recording.n_qubits}, n_features={self._recording.n_features}, shots={self.shots}"

    def _evaluate(self, rows: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the formula's values, and the first states (batch, parts, width)."""
        like = self.get_buffer("_like")
        with full_precision(rows):
            values = self._recording.formula(rows.to(like.dtype), dict(self.named_parameters(recurse=False)))
        amplitudes = self._state(values)
        amplitudes = amplitudes.T if self._state.per_input else amplitudes.expand(len(rows), -1)
        parts = torch.view_as_real(amplitudes).mT if amplitudes.is_complex() else amplitudes[:, None]
        return values, parts.to(like.dtype)


class Packer:
    """Takes gates in order. Rotations that all images share merge into `Rot`s, and the rest go in the blocks between.

    A weight is then the sum of some of those rotations' angles, and a constant.
    """

    def __init__(self, n_qubits: int) -> None:
        self.n_qubits = n_qubits
        self.terms: list[tuple[int, int]] = []  # (place among the flattened weights, the angle's key)
        self.constants: list[tuple[int, float]] = []
        self._blocks: list[list[tuple[Gate, int | None]]] = [[]]
        self._block_of = [0] * n_qubits  # the earliest block that a wire's next gate can join
        self._open: list[int | None] = [None] * n_qubits  # where the wire's last `Rot` can take another RZ

    @property
    def circuit(self) -> Circuit:
        return Circuit(self.n_qubits, tuple(tuple(gate for gate, _ in block) for block in self._blocks))

    @property
    def uploads(self) -> list[int]:
        """The keys of the uploads' angles, in the circuit's order."""
        return [key for block in self._blocks for _, key in block if key is not None]

    def add_gate(self, gate: Gate, key: int | None = None) -> None:
        """Add an entangler, a channel, or an upload with the key of its angle."""
        block = max(self._block_of[wire] for wire in gate.wires)
        self._blocks[block].append((gate, key))
        for wire in gate.wires:
            self._block_of[wire], self._open[wire] = block, None

    def add_rotation(self, name: str, wire: int, key: int) -> None:
        """Add an RX, RY or RZ whose angle all images share."""
        if self._open[wire] is None or (name != "RZ" and self._open[wire] == _OMEGA):
            self._block_of[wire] += 1
            self._open[wire] = _PHI
            if self._block_of[wire] == len(self._blocks):
                self._blocks.append([])
        rot = 3 * ((self._block_of[wire] - 1) * self.n_qubits + wire)
        if name == "RZ":
            self.terms.append((rot + (self._open[wire] or _PHI), key))
            return
        self.terms.append((rot + _THETA, key))
        self._open[wire] = _OMEGA
        if name == "RX":
            self.constants += [(rot + _PHI, math.pi / 2), (rot + _OMEGA, -math.pi / 2)]


class _Run(nn.Module):
    """The circuit as it is packed for one setting."""

    _offsets: Tensor

    def __init__(self, recording: Recording, setting: Setting, shots: int | None, noise: Noise) -> None:
        super().__init__()
        packer, formula = Packer(recording.n_qubits), recording.formula
        channels = [(gate, None) for gate in noise.channels(recording.n_qubits)]
        steps = [step for run, ends in recording.runs for step in (*run, *(channels if ends else ()))]
        for gate, key in (*steps, *setting.turns):
            if key is None or formula.depends_on_input(torch.tensor(key)):
                packer.add_gate(gate, key)
            else:
                packer.add_rotation(gate.name, gate.wires[0], key)
        circuit = packer.circuit
        self.measurement = Measurement(circuit, setting.observables, shots=shots, readout=noise.readout)
        self._setting, self._n_outputs = setting, recording.n_outputs
        self._places, keys = torch.tensor(packer.terms, dtype=torch.long).view(-1, 2).T
        self._terms = formula.gather(keys) if len(keys) else None
        self._uploads = formula.gather(torch.tensor(packer.uploads)) if packer.uploads else None
        offsets = torch.zeros(circuit.n_layers, circuit.n_qubits, 3, dtype=torch.float64)
        for place, constant in packer.constants:
            offsets.view(-1)[place] += constant
        self.register_buffer("_offsets", offsets, persistent=False)

    def forward(self, values: list[Tensor], state: Tensor) -> Tensor:
        """Return this setting's share of the outputs (batch, outputs)."""
        angles = None if self._uploads is None else self._uploads(values).T.to(state.dtype)
        if self._setting.marginals:
            return self._read(self.measurement.frequencies(state, self._weights(values), angles))
        means = self.measurement(state, self._weights(values), angles)
        return means.new_zeros(len(state), self._n_outputs).index_add(1, self._setting.columns.to(means.device), means)

    def quadratic_forms(self, values: list[Tensor], width: int) -> Tensor:
        measurement, readings = self.measurement, torch.arange(len(self.measurement.observables))
        observables = measurement.observables.new_zeros(len(readings), self._n_outputs)
        observables[:, self._setting.columns] = measurement.observables
        for columns in self._setting.marginals:
            observables[readings, columns] = 1
        whole = Measurement(
            measurement.simulator.circuit, observables, shots=measurement.shots, readout=measurement.readout
        )
        return whole.quadratic_forms(self._weights(values), width)

    def _read(self, frequencies: Tensor) -> Tensor:
        outputs = frequencies.new_zeros(len(frequencies), self._n_outputs)
        for columns in self._setting.marginals:
            outputs = outputs.scatter_add(1, columns.to(outputs.device).expand_as(frequencies), frequencies)
        means = product(frequencies, self.measurement.observables)
        return outputs.index_add(1, self._setting.columns.to(means.device), means)

    def _weights(self, values: list[Tensor]) -> Tensor:
        if self._terms is None:
            return self._offsets
        terms = self._terms(values).to(self._offsets.dtype)
        return self._offsets.flatten().index_add(0, self._places.to(terms.device), terms).view_as(self._offsets)
