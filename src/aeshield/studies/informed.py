"""Score a defense against an attacker who knows it."""

from torch import Tensor

from aeshield.core.budget import Norm
from aeshield.core.model import Model
from aeshield.core.seeds import seeded
from aeshield.datasets.store import Split
from aeshield.evaluation import adapt, evaluate, score
from aeshield.evaluation.threat import is_random
from aeshield.params import Adaptive, file_name
from aeshield.studies.adversarial import make_attack
from aeshield.studies.records import Records

_UNTRAINED = "With no attack, the model does no better than always giving the commonest class. Train it for longer."


def score_informed(
    records: Records, defense: str, model: Model, test: Split, settings: Adaptive, *, norm: Norm = "linf", seed: int
) -> None:
    """Record the outcome of the strong suite, and of any further attacks, at 0 and at each eps."""
    sample, source = test[: settings.n_images], file_name(records.shared["classifier"], defense)
    draws, eps = draws_for(model, sample.images, settings.draws), [0, *settings.eps]
    attacks = {"strong": None} | {name: make_attack(kind) for name, kind in settings.attacks.items()}
    for name, attack in attacks.items():
        clean, *attacked = evaluate(
            model, sample.images, sample.labels, eps, attack=attack, norm=norm, seed=seed, draws=draws
        )
        key = {"defense": defense, "threat": "adaptive", "source": source, "attack": name, "norm": norm}
        doubts = [_UNTRAINED] if clean.correct.sum() <= sample.labels.bincount().max() else []
        records.add_outcome(clean, *doubts, **key)
        for outcome in attacked:
            records.add_outcome(outcome, **key)


def score_unattacked(records: Records, defense: str, model: Model, test: Split) -> None:
    """Record the clean outcome and the size of a model that meets no blind attacker."""
    source = file_name(records.shared["classifier"], defense)
    outcome = score(model, test.images, test.labels)
    records.add_outcome(outcome, defense=defense, threat="semi_white", source=source, attack="none", norm="linf")
    records.add_size(model, test.images, defense=defense)


def draws_for(model: Model, images: Tensor, draws: int) -> int:
    """Return how many answers the attacker averages: `draws` if the model is random, and else 1."""
    with seeded("probe", device=images.device):
        return draws if is_random(adapt(model, images), images) else 1
