"""All of `params.yaml`: its studies, and the rules that tie them to the tables."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from aeshield.core.runtime import Backend
from aeshield.core.settings import Share
from aeshield.pipeline.params.tables import (
    Attack,
    Classifier,
    Count,
    DatasetEntry,
    Defense,
    Distinct,
    Fraction,
    Index,
    Kind,
    Name,
    Positive,
    Scale,
    Section,
    Source,
    Training,
)

DEFAULT_THREADS = 2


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
    scale: Scale = None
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
    prove: bool = True
    retained: bool = False
    score: bool = False
    mixed: Mixed | None = None
    game: Game | None = None
    noise: NoiseSweep | None = None


class Report(Section):
    eps: Positive = 0.1


class Params(Section):
    """The parameters as one dataset sees them: every `like` and `by_dataset` has been laid out."""

    seeds: Annotated[Distinct[Index], Field(min_length=1)]
    threads: Count = DEFAULT_THREADS
    backend: Backend = "numba"
    device: Literal["auto", "cpu", "cuda"] = "cpu"
    min_steps: Index = 500
    datasets: Annotated[dict[Name, DatasetEntry], Field(min_length=1)]
    sources: dict[Name, Source]
    classifiers: Annotated[dict[Name, Classifier], Field(min_length=1)]
    defenses: dict[Name, Defense] = Field(default_factory=dict)
    attacks: dict[Name, Attack] = Field(default_factory=dict)
    studies: dict[Name, Study]
    report: Report = Report()

    def layers(self, defense: str) -> list[Defense]:
        """List a defense and those that it goes after, from the outside in."""
        names: list[str] = []
        while defense != "none":
            if defense in names:
                raise ValueError(f"defenses.{defense}.after leads back to {defense}")
            names.append(defense)
            defense = self.defenses[defense].after
        return [self.defenses[name] for name in names]

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        for table, taken in (("defenses", ["none"]), ("attacks", ["none", "mixed"])):
            for name, entry in getattr(self, table).items():
                if name in taken or entry.shown_as in taken:
                    raise ValueError(f"{table}.{name}: the results have their own use for that name. Choose another")
        for name, defense in self.defenses.items():
            _require(f"defenses.{name}.after", [defense.after], "defenses", ["none", *self.defenses])
        for name in self.defenses:
            self.layers(name)
        return self

    @model_validator(mode="after")
    def _check_studies(self) -> Self:
        for name, study in self.studies.items():
            self._check_names(f"studies.{name}", study)
            self._check_parts(f"studies.{name}", study)
        return self

    def _check_names(self, key: str, study: Study) -> None:
        _require(f"{key}.datasets", study.datasets or (), "datasets or sources", self.datasets | self.sources)
        _require(f"{key}.classifiers", study.classifiers, "classifiers", self.classifiers)
        _require(f"{key}.transfer.sources", study.transfer.sources, "classifiers", self.classifiers)
        _require(f"{key}.defenses", study.defenses, "defenses", ["none", *self.defenses])
        _require(f"{key}.summary", study.summary or (), "defenses", ["none", *self.defenses])
        _require(f"{key}.mixed.attacks", study.mixed.attacks if study.mixed else (), f"{key}.blind", study.blind)
        knowing = {
            "informed": study.informed,
            "certify": study.certify,
            "noise": [study.noise.attack] if study.noise else [],
        }
        for part, names in ({"blind": study.blind, "transfer.attacks": study.transfer.attacks} | knowing).items():
            _require(f"{key}.{part}", names, "attacks", self.attacks)
            for name in names if part in knowing else ():
                if self.attacks[name].labels != "given":
                    raise ValueError(f"{key}.{part}: attacks.{name}.labels must go, as this attacker has the true ones")

    def _check_parts(self, key: str, study: Study) -> None:
        if bool(study.transfer.sources) != bool(study.transfer.attacks) and study.classifiers:
            raise ValueError(f"{key}.transfer needs both `sources` and `attacks`, or neither")
        if any(self.attacks[name].scale for name in study.certify):
            raise ValueError(f"{key}.certify finds radii, so its attacks take no `scale`")
        if study.retained and "none" not in study.defenses:
            raise ValueError(f"{key}.retained compares with the defense `none`, so add that to its defenses")
        mixed = [self.attacks[name] for name in (study.mixed.attacks if study.mixed else ())]
        if len({(attack.norm, attack.n_images, attack.with_validation) for attack in mixed}) > 1:
            raise ValueError(f"{key}.mixed.attacks must share one norm, and the same images")
        on_codes = [name for name in study.defenses if name != "none" and self.defenses[name].on_codes]
        if study.game and not len(study.classifiers) == len(study.defenses) == len(on_codes) == 1:
            raise ValueError(f"{key}.game needs a study of one classifier, and one defense that has `on_codes`")


def _require(key: str, wanted: Iterable[Any], where: str, known: Iterable[Any]) -> None:
    if missing := [name for name in wanted if name not in known]:
        raise ValueError(f"{key} needs {missing[0]}, which is not in {where}: {', '.join(map(str, known))}")
