"""An imported circuit as data: its gates, the formula of their numbers, and what it measures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_type_hints

from pydantic import PositiveInt, TypeAdapter

from aeshield.quantum.circuit import CHANNELS, ENTANGLERS, UPLOADS, check_qubits
from aeshield.quantum.imported.formula import Formula
from aeshield.quantum.noise import Noise

UNITARY, PROJECTOR, PHASE, LAYER_END = "QubitUnitary", "Projector", "GlobalPhase", "LayerEnd"
MATRICES = (UNITARY, PROJECTOR)  # a projector keeps one outcome of a measurement, and normalises the state again


class Step(NamedTuple):
    """A gate by its name in PennyLane, or the `LAYER_END` at which a noisy device adds its channels."""

    name: str
    wires: tuple[int, ...] = ()
    ids: tuple[int, ...] = ()  # in the formula: of its angle, or of its matrix, row by row
    strength: float = 0.0  # of a channel


class Term(NamedTuple):
    """A part of an output: a coefficient times a Pauli `word`, or times one of `eigenvalues` for each reading."""

    column: int
    wires: tuple[int, ...]
    coefficient: float
    word: str = ""
    eigenvalues: tuple[float, ...] = ()


class Setting(NamedTuple):
    """One basis to measure in: the gates that turn into it, and what its readings add to the outputs."""

    turns: list[Step]
    terms: list[Term]
    marginals: list[tuple[int, tuple[int, ...]]]  # for each `probs`, its first column and its wires


@dataclass(frozen=True)
class Program:
    """All that there is to know of a circuit, but the values of its weights."""

    formula: Formula
    places: tuple[int, ...]  # for each of our wires, its place among the user's
    state: tuple[int, ...]  # the ids of the first state's leading amplitudes
    normalizes: bool  # whether that state is scaled to unit norm
    embeds_input: bool  # whether it is the input, times a number
    steps: list[Step]
    settings: list[Setting]
    n_outputs: int
    variances: tuple[int, ...]  # outputs that are ⟨O²⟩ − ⟨O⟩². Each ⟨O⟩ has a column after all the outputs

    @property
    def n_qubits(self) -> int:
        return len(self.places)

    @property
    def n_columns(self) -> int:
        return self.n_outputs + len(self.variances)

    def as_data(self) -> dict[str, Any]:
        return vars(self) | {"formula": self.formula.as_data()}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Program":
        """Read what `as_data` gave. The kernels check no bounds, so every wire is checked here."""
        try:
            types = {name: kind for name, kind in get_type_hints(cls).items() if name != "formula"}
            rest = {name: TypeAdapter(kind).validate_python(data[name]) for name, kind in types.items()}
            program = cls(Formula.from_data(data["formula"]), **rest)
        except (LookupError, TypeError, RuntimeError) as error:
            raise ValueError(f"The description of this circuit is damaged: {error!r}") from None
        check_qubits(TypeAdapter(PositiveInt).validate_python(program.n_qubits))
        for step in program.all_steps():
            if not (_is_whole(step) and len({*step.wires} & {*range(program.n_qubits)}) == len(step.wires)):
                raise ValueError(f"The description of this circuit is damaged: {step.name} on wires {step.wires}.")
        return program

    def steps_under(self, noise: Noise) -> list[Step]:
        """Return the gates that a device with this noise applies: its channels in place of each `LAYER_END`."""
        channels = [Step(name, wires, (), strength) for name, wires, strength in noise.channels(self.n_qubits)]
        in_place = {LAYER_END: channels, PHASE: []}
        return [each for step in self.steps for each in in_place.get(step.name, [step])]

    def all_steps(self) -> Iterator[Step]:
        yield from self.steps
        for setting in self.settings:
            yield from setting.turns


def _is_whole(step: Step) -> bool:
    sizes = dict.fromkeys(UPLOADS, (1, 1)) | dict.fromkeys(ENTANGLERS, (2, 0)) | dict.fromkeys(CHANNELS, (1, 0))
    sizes |= dict.fromkeys(MATRICES, (len(step.wires), 4 ** len(step.wires))) | {PHASE: (0, 1), LAYER_END: (0, 0)}
    return sizes.get(step.name) == (len(step.wires), len(step.ids))
