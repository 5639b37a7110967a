"""Run an imported circuit: compute its numbers, prepare its state, apply its gates, and read its outputs."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from aeshield.core.torch_modes import full_precision
from aeshield.quantum.circuit import CHANNELS
from aeshield.quantum.encodings import normalised
from aeshield.quantum.imported.formula import Formula
from aeshield.quantum.imported.packing import Packed
from aeshield.quantum.imported.program import MATRICES, PHASE, PROJECTOR, UNITARY, Program, Setting, Step, Term
from aeshield.quantum.measurement import Measurement
from aeshield.quantum.noise import Noise
from aeshield.quantum.readout import bits_of, product
from aeshield.quantum.simulator import Simulator

Weights = Mapping[str, Tensor]
_MOST_PROJECTED_WIRES = 3  # so few probabilities are read as means, inside the kernels
_MOST_SHARED_QUBITS = 14  # up to here a batch's states are small enough to keep, for all settings to start from


class Runner(nn.Module):
    """A program on the simulator, with this many shots in each setting and this noise. It has no weights of its own."""

    _like: Tensor

    def __init__(self, program: Program, *, shots: int | None = None, noise: Noise = Noise()) -> None:  # noqa: B008
        super().__init__()
        formula, n_qubits = program.formula, program.n_qubits
        steps = program.steps_under(noise)
        is_noisy = any(step.name in CHANNELS for step in steps)
        if is_noisy and (matrix := next((step for step in program.all_steps() if step.name in MATRICES), None)):
            raise ValueError(
                f"Noise channels do not go with this circuit's {matrix.name}, which runs as a matrix on pure states. "
                "Shots and readout error do."
            )
        # The body is run once. Each setting then runs the rest, and is measured in the same pass.
        shares = len(program.settings) != 1 and not is_noisy and n_qubits <= _MOST_SHARED_QUBITS
        cut = len(steps) if shares or not program.settings else _past_matrices(steps)
        self.body = _Passes(steps[:cut], formula, n_qubits)
        self.readings = nn.ModuleList(
            _Reading(program, steps[cut:], setting, shots, noise.readout) for setting in program.settings
        )
        self.program, self._state = program, formula.gather(program.state)
        self._is_unscaled = not program.normalizes or any(step.name == UNITARY for step in steps)
        self._phases = formula.gather([step.ids[0] for step in program.steps if step.name == PHASE])
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def forward(self, rows: Tensor, weights: Weights) -> Tensor:
        """Map inputs (batch, features) to outputs (batch, outputs)."""
        program = self.program
        values, state = self._after_body(rows, weights)
        first, *others = (reading(values, state) for reading in self.readings)
        columns = sum(others, first)
        if self._is_unscaled:  # a reading is of the normalised state
            columns = columns * state.square().sum((1, 2))[:, None]
        if not program.variances:
            return columns
        outputs, means = columns.split([program.n_outputs, len(program.variances)], 1)
        return outputs.index_add(1, torch.tensor(program.variances, device=means.device), -means.square())

    def final_states(self, rows: Tensor, weights: Weights) -> Tensor:
        """Map inputs to states (batch, amplitudes, 2), global phase and all. The program must have no settings."""
        values, state = self._after_body(rows, weights)
        phase = self._phases(values).sum(0).to(state.dtype).reshape(-1, 1)
        return torch.view_as_real(_as_complex(state, self.program.n_qubits) * torch.exp(-1j * phase))

    def quadratic_forms(self, weights: Weights, width: int) -> Tensor:
        """Return float64 A (outputs, width, width) with which output c of x is xᵀ A[c] x / xᵀx, or refuse."""
        program = self.program
        faults = {
            "does not start from its inputs as amplitudes, as AmplitudeEmbedding(inputs, …, normalize=True) does": (
                not program.embeds_input
            ),
            "has gates that depend on its input": any(program.formula.depends_on_input(s.ids) for s in program.steps),
            "selects the outcome of a measurement": any(step.name == PROJECTOR for step in program.steps),
            "measures a variance": bool(program.variances),
        }
        for fault in filter(faults.get, faults):
            raise ValueError(
                f"This circuit {fault}, so its outputs are no quadratic forms and have no certificate. Use evaluate."
            )
        values = program.formula(self._like.new_ones(1, width), weights)
        basis = torch.eye(width).to(self._like)[:, None]
        forms = (reading.quadratic_forms(values, self.body, basis) for reading in self.readings)  # type: ignore[operator]
        return sum(forms, torch.zeros(()))

    def _after_body(self, rows: Tensor, weights: Weights) -> tuple[list[Tensor], Tensor]:
        """Return the formula's values, and states (batch, parts, width)."""
        with full_precision(rows):
            values = self.program.formula(rows.to(self._like.dtype), weights)
            amplitudes = self._state(values)
            amplitudes = amplitudes.T if self._state.per_input else amplitudes.expand(len(rows), -1)
            state = torch.view_as_real(amplitudes).mT if amplitudes.is_complex() else amplitudes[:, None]
            state = state.to(self._like.dtype)
            # PennyLane leaves a state of unit norm as it is, and the trace may have seen just such a one.
            is_scaled_here = self.program.normalizes and len(self.body)
            return values, self.body(values, normalised(state) if is_scaled_here else state)


class _Passes(nn.ModuleList):
    """Steps from states to states: runs of gates on the simulator, and matrices between them."""

    def __init__(self, steps: Sequence[Step], formula: Formula, n_qubits: int) -> None:
        super().__init__()
        for is_matrix, run in groupby(steps, lambda step: step.name in MATRICES):
            if is_matrix:
                self.extend(_Matrix(step, formula, n_qubits) for step in run)
            else:
                self.append(_Gates(Packed(run, formula, n_qubits)))

    def forward(self, values: Sequence[Tensor], state: Tensor) -> Tensor:
        for each in self:
            state = each(values, state)
        return state


class _Gates(nn.Module):
    def __init__(self, packed: Packed) -> None:
        super().__init__()
        self.packed, self.simulator = packed, Simulator(packed.circuit)

    def forward(self, values: Sequence[Tensor], state: Tensor) -> Tensor:
        return self.simulator(state, self.packed.weights(values), self.packed.angles(values))


class _Matrix(nn.Module):
    """A gate whose entries are computed. Breaking it down would choose gates by value, and lose its gradient."""

    def __init__(self, step: Step, formula: Formula, n_qubits: int) -> None:
        super().__init__()
        self._step, self._entries, self._n_qubits = step, formula.gather(step.ids), n_qubits

    def forward(self, values: Sequence[Tensor], state: Tensor) -> Tensor:
        amplitudes = _as_complex(state, self._n_qubits).unflatten(1, [2] * self._n_qubits)
        axes, size = [1 + wire for wire in self._step.wires], 2 ** len(self._step.wires)
        last = list(range(-len(axes), 0))
        moved = amplitudes.movedim(axes, last)
        matrix = self._entries(values).to(moved.dtype).unflatten(0, (size, size))
        matrix = matrix.permute(2, 1, 0) if self._entries.per_input else matrix.T
        turned = moved.reshape(len(state), 2**self._n_qubits // size, size) @ matrix
        state = torch.view_as_real(turned.view(moved.shape).movedim(last, axes).flatten(1)).mT
        return state / state.norm(dim=(1, 2), keepdim=True) if self._step.name == PROJECTOR else state


class _Reading(nn.Module):
    """The last steps and the turns of one setting, and its share of the columns."""

    _columns: Tensor
    _marginals: Tensor

    def __init__(
        self, program: Program, steps: list[Step], setting: Setting, shots: int | None, readout: float
    ) -> None:
        super().__init__()
        steps, n_qubits, self._n_columns = [*steps, *setting.turns], program.n_qubits, program.n_columns
        cut = _past_matrices(steps)
        self.passes = _Passes(steps[:cut], program.formula, n_qubits)
        self.packed = Packed(steps[cut:], program.formula, n_qubits)
        observables, columns, marginals = _tables(setting, n_qubits)
        self.measurement = Measurement(self.packed.circuit, observables, shots=shots, readout=readout)
        self.register_buffer("_columns", columns, persistent=False)
        self.register_buffer("_marginals", marginals, persistent=False)

    def forward(self, values: Sequence[Tensor], state: Tensor) -> Tensor:
        state, given = self.passes(values, state), (self.packed.weights(values), self.packed.angles(values))
        if not len(self._marginals):
            means = self.measurement(state, *given)
            return means if len(self._columns) == self._n_columns else self._spread(means)
        frequencies = self.measurement.frequencies(normalised(state), *given)
        outputs = self._spread(product(frequencies, self.measurement.observables))
        for columns in self._marginals:
            outputs = outputs.index_add(1, columns, frequencies)
        return outputs

    def quadratic_forms(self, values: Sequence[Tensor], body: _Passes, basis: Tensor) -> Tensor:
        known = self.measurement
        observables = self._spread(known.observables)
        for columns in self._marginals:
            observables[torch.arange(len(columns)), columns] = 1
        whole = Measurement(self.packed.circuit, observables, shots=known.shots, readout=known.readout)
        starts = self.passes(values, body(values, basis)) if len(body) or len(self.passes) else None
        return whole.quadratic_forms(self.packed.weights(values), len(basis), starts)

    def _spread(self, some: Tensor) -> Tensor:
        return some.new_zeros(len(some), self._n_columns).index_add(1, self._columns, some)


def _past_matrices(steps: Sequence[Step]) -> int:
    return max((place for place, step in enumerate(steps, 1) if step.name in MATRICES), default=0)


def _as_complex(state: Tensor, n_qubits: int) -> Tensor:
    _, parts, width = state.shape
    return torch.complex(*pad(state, (0, 2**n_qubits - width, 0, 2 - parts)).unbind(1))


def _tables(setting: Setting, n_qubits: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return observables (amplitudes, some columns), which columns those are, and wide `probs`' column of a reading."""
    bits, terms, marginals = bits_of(n_qubits), list(setting.terms), []

    def index_on(wires: Sequence[int]) -> Tensor:
        return (bits[:, list(wires)] << torch.arange(len(wires)).flip(0)).sum(1)

    for first, wires in setting.marginals:
        if len(wires) > _MOST_PROJECTED_WIRES:
            marginals.append(first + index_on(wires))
        else:
            projectors = torch.eye(2 ** len(wires)).tolist()
            terms += [Term(first + reading, wires, 1.0, "", tuple(row)) for reading, row in enumerate(projectors)]
    columns = sorted({term.column for term in terms})
    observables = torch.zeros(2**n_qubits, len(columns), dtype=torch.float64)
    for term in terms:
        if term.eigenvalues:
            diagonal = torch.tensor(term.eigenvalues, dtype=torch.float64)[index_on(term.wires)]
        else:
            diagonal = (1 - 2 * bits[:, list(term.wires)]).prod(1).double()
        observables[:, columns.index(term.column)] += term.coefficient * diagonal
    return observables, torch.tensor(columns).long(), torch.stack(marginals) if marginals else torch.empty(0).long()
