"""Score a defense against an attacker who knows it."""

from typing import Any

from torch import Tensor

from aeshield.core.budget import Norm
from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.evaluation import evaluate, score
from aeshield.intake.job import admit
from aeshield.params import Adaptive, file_name
from aeshield.studies.adversarial import is_clipped, make_attack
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
        options: dict[str, Any] = dict(attack=attack, norm=norm, clip=is_clipped(name), seed=seed, draws=draws)
        clean, *attacked = evaluate(model, sample.images, sample.labels, eps, **options)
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
    return draws if admit(model, images, bounds=None).is_random else 1
