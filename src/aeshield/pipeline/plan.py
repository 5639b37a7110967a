"""The one list of what a run holds: every piece of work that the studies ask for, once.

A piece is one call of a function in `work/`, and leaves a folder of files. Its inputs are other pieces, by their paths.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from aeshield.pipeline.params.tables import Defense, Examples, Trained
from aeshield.pipeline.params.whole import Params, Study

SHARED_STAGES = ("purify", "transfer")
CLASSIFIER_STAGES = ("train", "defend", "attack", "blind", "informed")  # each classifier has its own

_PURIFIER = ("train", "examples")  # beside its kind and options, what makes two purifiers the same


@dataclass(frozen=True)
class Piece:
    stage: str  # as `transfer`, or `train/<classifier>`
    name: str
    work: str  # `module:function` in `work/`
    key: str  # in params.yaml, for errors
    settings: dict[str, Any]
    inputs: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return f"{self.stage}/{self.name}"


class Plan:
    """For one dataset: the `pieces` in the order of their making, each study's `curves`, and the saved `models`."""

    def __init__(self, params: Params, dataset: str, shape: tuple[int, int, int], wraps: Callable[[str], bool]) -> None:
        """`wraps` tells whether a user's target takes a classifier, and so is a whole defense and no purifier."""
        self._params, self._dataset, self._shape, self._wraps = params, dataset, shape, wraps
        self.pieces: dict[str, Piece] = {}
        self.curves: list[dict[str, Any]] = []
        self._systems: dict[str, str] = {}
        self._parts: dict[str, set[str]] = defaultdict(set)
        self._makers: dict[tuple[str, ...], str] = {}
        studies = {name: s for name, s in params.studies.items() if s.datasets is None or dataset in s.datasets}
        systems = [
            (name, study, *pair)
            for name, study in studies.items()
            for pair in product(study.classifiers, study.defenses)
        ]
        for system in systems:
            self._attack(*system)
        for system in systems:
            self._measure(*system)

    @property
    def models(self) -> dict[str, str]:
        """The piece behind each file of `data/models`. A part has a file of its own only if its name is clear."""
        return {name: path for name, (path, *others) in self._parts.items() if not others} | self._systems

    # ---- What is trained

    def _system(self, classifier: str, defense: str) -> str:
        """Return the piece that holds a classifier inside a defense."""
        name = self._file_name(classifier, defense)
        if defense == "none":
            recipe = self._params.classifiers[classifier].recipe("train")
            settings = dict(name=name, recipe=recipe, image_shape=self._shape_of(classifier))
            path = self._add(f"train/{classifier}", "model", "training:classifier", f"classifiers.{name}", settings)
        else:
            work, settings, inputs = self._defense(classifier, defense, name)
            path = self._add(f"defend/{classifier}", defense, work, f"defenses.{defense}", settings, **inputs)
        if self._systems.setdefault(name, path) != path:
            raise ValueError(f"{self.pieces[path].key}: two models would both be called {name}. Rename one.")
        return path

    def _defense(self, classifier: str, defense: str, name: str) -> tuple[str, dict[str, Any], dict[str, str]]:
        entry = self._params.defenses[defense]
        if entry.on_codes:
            settings = dict(name=name, recipe=entry.on_codes.recipe("train"))
            return "training:on_codes", settings, dict(front=self._purifier(classifier, defense))
        inner = self._system(classifier, entry.after)
        if entry.kind == "reject":
            return "rejecting:reject", dict(options=entry.model_extra), dict(model=inner)
        if entry.kind == "retrain":
            return self._retraining(classifier, entry, name, inner)
        if entry.kind == "smoothed" or (entry.target and self._wraps(entry.target)):
            if entry.examples:
                raise ValueError(f"defenses.{defense}.examples must go: they are for purifiers and for kind retrain.")
            return "training:wrapped", dict(name=name, recipe=entry.recipe("train")), dict(model=inner)
        return "training:purified", {}, dict(front=self._purifier(classifier, defense), model=inner)

    def _retraining(
        self, target: str, entry: Defense, name: str, model: str
    ) -> tuple[str, dict[str, Any], dict[str, str]]:
        settings = dict(name=name, recipe=entry.recipe(*_PURIFIER))
        return "training:retrained", settings, dict(model=model, signs=self._signs(target, entry.examples))

    def _purifier(self, classifier: str, defense: str) -> str:
        """An entry shares the purifier of one that it is `like`. With no `examples`, so do classifiers of one size."""
        defenses = self._params.defenses
        recipe = defenses[defense].recipe(*_PURIFIER)
        while (like := defenses[defense].like) and defenses[like].recipe(*_PURIFIER) == recipe:
            defense = like
        shape, examples = self._shape_of(classifier), defenses[defense].examples
        stage = f"defend/{classifier}" if examples else "purify"
        inputs = dict(signs=self._signs(classifier, examples)) if examples else {}
        settings, name = dict(name=defense, recipe=recipe, image_shape=shape), f"{defense}-{shape[1]}x{shape[2]}"
        path = self._add(stage, name, "training:purifier", f"defenses.{defense}", settings, **inputs)
        self._parts[defense].add(path)
        return path

    def _signs(self, classifier: str, examples: Examples | None) -> str:
        labels, model = examples.labels if examples else "", self._system(classifier, "none")
        stage, key = f"defend/{classifier}", f"classifiers.{classifier}"
        return self._add(stage, f"signs-{labels}", "attacking:training_signs", key, dict(labels=labels), model=model)

    # ---- Who attacks

    def _attack(self, name: str, study: Study, classifier: str, defense: str) -> None:
        def note(attacker: str, attack: str, row: dict[str, Any], *, first: bool) -> None:
            self._note_curve(name, study, defense, attacker, row, self._params.attacks[attack].eps, first=first)

        for attack in study.blind:
            note("blind", attack, self._blind(classifier, defense, classifier, attack), first=attack == study.blind[0])
        for source, attack in product(study.transfer.sources, study.transfer.attacks):
            row = self._blind(classifier, defense, source, attack)
            note("transfer", attack, row, first=attack == study.transfer.attacks[0])
        for attack in study.informed:
            note("informed", attack, self._informed(classifier, defense, attack), first=attack == study.informed[0])
            if study.prove and self._params.attacks[attack].norm == "linf" and not self._is_smoothed(defense):
                self._prove(classifier, defense, attack)

    def _blind(self, classifier: str, defense: str, source: str, attack: str) -> dict[str, Any]:
        """Score a system on the examples for a bare classifier: its own, or another."""
        source_name, examples = self._examples(classifier, defense, source, attack)
        stage, threat = (f"blind/{classifier}", "semi_white") if source == classifier else ("transfer", "black_box")
        row = self._row(classifier, defense, threat, source_name, attack)
        settings = dict(row=row, attack=self._sampling(classifier, defense, attack))
        name, model = f"{classifier}-{defense}-{source}-{attack}", self._system(classifier, defense)
        self._add(stage, name, "blind:score_set", f"attacks.{attack}", settings, model=model, examples=examples)
        return row

    def _examples(self, classifier: str, defense: str, source: str, attack: str) -> tuple[str, str]:
        """Return the name of the model whose gradient is used, and the piece that holds its examples.

        Retraining leaves no other classifier to attack, so the attacker has the retrained one, or retrains the source.
        """
        stage, name, prefix = f"attack/{source}", source, ""
        model = self._system(source, "none")
        while defense != "none" and self._params.defenses[defense].after != "none":
            defense = self._params.defenses[defense].after
        entry = self._params.defenses.get(defense)
        if entry and entry.kind == "retrain" and (entry.model_extra or {}).get("gradient") != "original":
            name, prefix = self._file_name(source, defense), f"{defense}-"
            if source == classifier:
                model = self._system(classifier, defense)
            else:
                stage, prefix = "transfer", f"{classifier}-{source}-{defense}-"
                work, settings, inputs = self._retraining(classifier, entry, name, model)
                model = self._add(stage, f"{prefix}-model", work, f"defenses.{defense}", settings, **inputs)
                self._parts[name].add(model)
        settings = dict(attack=self._params.attacks[attack].settings())
        return name, self._add(
            stage, f"{prefix}{attack}-set", "attacking:make_set", f"attacks.{attack}", settings, model=model
        )

    def _informed(self, classifier: str, defense: str, attack: str) -> dict[str, Any]:
        row = self._row(classifier, defense, "adaptive", self._file_name(classifier, defense), attack)
        settings, model = (
            dict(row=row, attack=self._sampling(classifier, defense, attack)),
            self._system(classifier, defense),
        )
        self._add(
            f"informed/{classifier}",
            f"{defense}-{attack}",
            "informed:attack_whole",
            f"attacks.{attack}",
            settings,
            model=model,
        )
        return row

    def _prove(self, classifier: str, defense: str, attack: str) -> None:
        attacked = self.pieces[f"informed/{classifier}/{defense}-{attack}"]
        name, inputs = f"{attacked.name}-proofs", attacked.inputs | dict(attacked=attacked.path)
        self._add(attacked.stage, name, "certifying:prove", attacked.key, attacked.settings, **inputs)

    # ---- What else is measured

    def _measure(self, name: str, study: Study, classifier: str, defense: str) -> None:
        model, key = self._system(classifier, defense), f"studies.{name}"
        system = dict(classifier=classifier, defense=self._shown(defense))
        # Blind attacks have their own clean rows, on the same images.
        has_row = not any(
            curve.items() >= system.items() and curve["attacker"] in ("blind", "transfer") for curve in self.curves
        )
        source = self._file_name(classifier, defense) if has_row else classifier
        row = system | dict(threat="semi_white", source=source, attack="none", norm="linf")
        self._add(
            f"blind/{classifier}",
            f"{defense}-clean",
            "blind:score_clean",
            key,
            dict(row=row, has_row=has_row),
            model=model,
        )
        if has_row:
            self._note_curve(name, study, defense, "none", row, [0.0], first=True)
        if study.mixed and study.mixed.attacks:
            sets = {attack: self._examples(classifier, defense, classifier, attack) for attack in study.mixed.attacks}
            attacks = {attack: self._sampling(classifier, defense, attack) for attack in sets}
            first = study.mixed.attacks[0]
            row = system | dict(threat="semi_white", source=sets[first][0], attack="mixed", norm=attacks[first]["norm"])
            settings = dict(row=row, attacks=attacks, clean_fraction=study.mixed.clean_fraction)
            inputs = {f"set:{attack}": path for attack, (_, path) in sets.items()}
            self._add(
                f"blind/{classifier}",
                f"{defense}-mixed",
                "blind:score_mixed",
                f"{key}.mixed",
                settings,
                model=model,
                **inputs,
            )
            self._note_curve(name, study, defense, "mixed", row, [None], first=True)
        if study.certify:
            for attack in study.certify:
                self._informed(classifier, "none", attack)
            for each in ["none", defense] if self._is_smoothed(defense) else ["none"]:
                self._count_radii(classifier, each, study.certify, f"{key}.certify")
        if study.noise:
            sweep = study.noise.model_dump(exclude={"attack"})
            settings = dict(row=system, attack=self._sampling(classifier, defense, study.noise.attack), **sweep)
            self._add(
                f"informed/{classifier}", f"{defense}--noise", "noise:sweep", f"{key}.noise", settings, model=model
            )
        if study.game:
            settings = study.game.model_dump() | dict(classifier=classifier, attack=study.game.attack.recipe())
            target = self._system(classifier, "none")
            path = self._add(
                f"defend/{classifier}", "the-game", "game:play", f"{key}.game", settings, target=target, model=model
            )
            self._parts["game"].add(path)

    def _count_radii(self, classifier: str, defense: str, attacks: list[str], key: str) -> None:
        row, model = dict(classifier=classifier, defense=self._shown(defense)), self._system(classifier, defense)
        settings = dict(row=row, attacks=[self._sampling(classifier, defense, attack) for attack in attacks])
        self._add(
            f"informed/{classifier}", f"{defense}--certified", "certifying:count_radii", key, settings, model=model
        )

    # ---- Bookkeeping

    def _add(self, stage: str, name: str, work: str, key: str, settings: dict[str, Any], **inputs: str) -> str:
        piece = Piece(stage, name, work, key, settings, inputs)
        if (first := self.pieces.setdefault(piece.path, piece)).settings != settings:
            raise ValueError(f"{first.key} and {key} would give the same rows of results, with other settings.")
        return piece.path

    def _row(self, classifier: str, defense: str, threat: str, source: str, attack: str) -> dict[str, Any]:
        """Return the key of a curve in `results.csv`."""
        entry = self._params.attacks[attack]
        row = dict(classifier=classifier, defense=self._shown(defense), threat=threat, source=source)
        row |= dict(attack=entry.shown_as or attack, norm=entry.norm)
        if (first := self._makers.setdefault(tuple(row.values()), attack)) != attack:
            raise ValueError(f"attacks.{first} and attacks.{attack} both meet {classifier} as {row['attack']}.")
        return row

    def _note_curve(
        self, name: str, study: Study, defense: str, attacker: str, row: dict[str, Any], eps: list[Any], *, first: bool
    ) -> None:
        """The tables compare a curve at the report's eps or, if it has not that one, at its middle."""
        at = self._params.report.eps if self._params.report.eps in eps else eps[(len(eps) - 1) // 2]
        flags = dict(headline=first, summary=study.summary is None or defense in study.summary)
        flags |= dict(shows_retained=study.retained, shows_score=study.score)
        self.curves.append(dict(study=name, dataset=self._dataset, attacker=attacker, **row, at=at, **flags))

    def _sampling(self, classifier: str, defense: str, attack: str) -> dict[str, Any]:
        """A system is never scored on the validation images if they set its threshold or chose its epoch."""
        layers = self._params.layers(defense)
        trained: list[Trained] = [self._params.classifiers[classifier], *layers]
        has_seen = any(entry.kind == "reject" or entry.has_adversary for entry in trained)
        return self._params.attacks[attack].settings() | dict(test_only=has_seen)

    def _is_smoothed(self, defense: str) -> bool:
        return defense != "none" and self._params.defenses[defense].kind == "smoothed"

    def _shape_of(self, classifier: str) -> tuple[int, int, int]:
        return self._params.classifiers[classifier].image_shape(self._shape)

    def _shown(self, defense: str) -> str:
        return defense if defense == "none" else self._params.defenses[defense].shown_as or defense

    def _file_name(self, classifier: str, defense: str) -> str:
        return classifier if defense == "none" else f"{classifier}_{self._shown(defense)}"
