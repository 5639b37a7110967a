"""Score defenses against attackers who do not know them, as both studies do."""

from collections.abc import Callable, Mapping

from torch import Tensor
from tqdm import tqdm

from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.defenses.reject import Reject
from aeshield.evaluation import score
from aeshield.params import STUDY1_TARGET, Params
from aeshield.studies.adversarial import unpack_set
from aeshield.studies.mixed import MixedSet
from aeshield.studies.records import Records


def score_blind(
    records: Records,
    params: Params,
    classifier: str,
    defenses: Mapping[str, Model],
    clean: Split,
    read_set: Callable[[str, str], Tensor],
    *,
    seed: int,
) -> None:
    """Record each defense of `classifier` under each of its attacks, whose sets `read_set(attack, source)` gives."""
    attacks = params.attacks_on(classifier)
    has_mixed = classifier != STUDY1_TARGET and params.study2.mixed.attacks
    mixed = MixedSet(clean.images, params.study2, seed=seed) if has_mixed else None

    def record(names: list[str], images: Tensor, **key: object) -> None:
        for name in names:
            model = defenses[name]
            outcome = score(model, images, clean.labels)
            records.add_outcome(outcome, defense=name, **key)
            if isinstance(model, Reject):
                records.add_confidence(model, images, defense=name, **key)
                if key["attack"] == "mixed":
                    records.add_threshold_curves(outcome, defense=name, **key)

    unattacked = {name: score(model, clean.images, clean.labels) for name, model in defenses.items()}
    for name, model in defenses.items():
        records.add_size(model, clean.images, defense=name)
        if isinstance(model, Reject):
            key = dict(defense=name, threat="semi_white", source=classifier, attack="none", norm="linf", eps=0.0)
            records.add_confidence(model, clean.images, **key)
            records.add_threshold_curves(unattacked[name], **key)

    for (threat, source), names in _attackers(params, classifier, list(defenses)).items():
        for attack, recipe in attacks.items():
            key = dict(threat=threat, source=source, attack=attack, norm=recipe.norm)
            for name in names:
                records.add_outcome(unattacked[name], defense=name, **key)
            sets = unpack_set(read_set(attack, source), clean.images, attack, recipe)
            for eps, images in tqdm(sets, desc=f"{attack} from {source}", total=len(recipe.eps), mininterval=1):
                record(names, images, **key, eps=eps)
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
