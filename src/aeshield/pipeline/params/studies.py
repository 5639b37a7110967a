"""A study: names from the tables, who attacks, and the further parts that it switches on."""

from typing import Literal

from pydantic import Field

from aeshield.pipeline.params.fields import Count, Distinct, Fraction, Positive, Section, Share
from aeshield.pipeline.params.tables import Kind, Training


class Transfer(Section):
    sources: Distinct[str] = Field(default_factory=list)
    attacks: Distinct[str] = Field(default_factory=list)


class Mixed(Section):
    attacks: Distinct[str]
    clean_fraction: Fraction = 0.1


class Game(Section):
    rounds: Count
    n_images: Count
    eps: Positive
    attack: Kind
    dae: Training
    code_classifier: Training


class NoiseSweep(Section):
    attack: str
    shots: Distinct[Count] = Field(default_factory=list)
    channels: dict[Literal["depolarizing", "amplitude_damping", "phase_damping", "readout"], Distinct[Share]] = Field(
        default_factory=dict
    )
    channel_shots: Count | None = None


class Study(Section):
    datasets: Distinct[str] | None = None
    classifiers: Distinct[str]
    defenses: Distinct[str] = Field(default_factory=lambda: ["none"])
    blind: Distinct[str] = Field(default_factory=list)
    transfer: Transfer = Transfer()
    informed: Distinct[str] = Field(default_factory=list)
    summary: Distinct[str] | None = None
    certify: Distinct[str] = Field(default_factory=list)
    retained: bool = False
    score: bool = False
    mixed: Mixed | None = None
    game: Game | None = None
    noise: NoiseSweep | None = None
