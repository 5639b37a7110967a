"""Score defenses against attackers who do not know them, as both studies do."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor
from tqdm import tqdm

from aeshield.core.model import Model
from aeshield.core.outcome import Outcome
from aeshield.datasets.store import Split
from aeshield.defenses.reject import Reject, measure
from aeshield.evaluation import score
from aeshield.evaluation.scoring import tally
from aeshield.intake.job import admit
from aeshield.params import STUDY1_TARGET, Params
from aeshield.studies.adversarial import AdversarialSet, unpack_set
from aeshield.studies.mixed import MixedSet
from aeshield.studies.records import Records


def score_blind(
    records: Records,
    params: Params,
    classifier: str,
    defenses: Mapping[str, Model],
    clean: Split,
    read_set: Callable[[str, str], AdversarialSet],
    *,
    seed: int,
) -> None:
    """Record each defense of `classifier` under each of its attacks, whose sets `read_set(attack, source)` gives."""
    attacks = params.attacks_on(classifier)
    has_mixed = classifier != STUDY1_TARGET and params.study2.mixed.attacks
    mixed = MixedSet(clean.images, params.study2, seed=seed) if has_mixed else None

    def outcome_of(name: str, images: Tensor, **key: object) -> Outcome:
        """Score a defense, and record what its reject rule saw."""
        model = defenses[name]
        if not isinstance(model, Reject):
            return score(model, images, clean.labels)
        signals = measure(model.defense, images, batch_size=admit(model, images, bounds=None).batch_size())
        outcome = tally(model.decide(signals), clean.labels, eps=0.0)
        records.add_confidence(signals, model.threshold, defense=name, **key)
        if key["attack"] in ("none", "mixed"):
            records.add_threshold_curves(outcome, defense=name, **key)
        return outcome

    def record(names: list[str], images: Tensor, warnings: Sequence[str] = (), **key: object) -> None:
        for name in names:
            records.add_outcome(outcome_of(name, images, **key), *warnings, defense=name, **key)

    unattacked = {}
    for name, model in defenses.items():
        key = dict(threat="semi_white", source=classifier, attack="none", norm="linf", eps=0.0)
        unattacked[name] = outcome_of(name, clean.images, **key)
        records.add_size(model, clean.images, defense=name)

    for (threat, source), names in _attackers(params, classifier, list(defenses)).items():
        for attack, recipe in attacks.items():
            key = dict(threat=threat, source=source, attack=attack, norm=recipe.norm)
            for name in names:
                records.add_outcome(unattacked[name], defense=name, **key)
            sets = unpack_set(read_set(attack, source), clean.images, attack, recipe)
            for eps, images, warnings in tqdm(sets, f"{attack} from {source}", total=len(recipe.eps), mininterval=1):
                record(names, images, warnings, **key, eps=eps)
                if mixed:
                    mixed.offer(attack, eps, images)
                if source == classifier and eps == recipe.eps[len(recipe.eps) // 2]:
                    _record_examples(records, defenses, clean.images, images, attack=attack, eps=eps)
    if mixed:
        norm = attacks[params.study2.mixed.attacks[0]].norm
        record(
            list(defenses), mixed.images, threat="semi_white", source=classifier, attack="mixed", norm=norm, eps=None
        )


def _attackers(params: Params, classifier: str, defenses: list[str]) -> dict[tuple[str, str], list[str]]:
    """Return the defenses that each (threat, source) attacks."""
    if classifier != STUDY1_TARGET:
        return {("semi_white", classifier): defenses}
    attackers: dict[tuple[str, str], list[str]] = {}
    for threat, source in (("semi_white", "mlp"), ("black_box", "substitute")):
        for name in defenses:
            is_own = name == "retrain" and params.study1.retrain_gradient == "own"
            attackers.setdefault((threat, f"{source}_retrain" if is_own else source), []).append(name)
    return attackers


def _record_examples(
    records: Records, defenses: Mapping[str, Model], clean: Tensor, attacked: Tensor, **key: object
) -> None:
    if "none" in defenses:
        records.add_examples(clean, view="clean", **key)
        records.add_examples(attacked, view="attacked", **key)
    for name, model in defenses.items():
        records.add_reconstructions(model, attacked, view=name, **key)
