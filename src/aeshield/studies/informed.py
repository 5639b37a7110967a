"""Score a defense against an attacker who knows it."""

from collections.abc import Sequence

from torch import Tensor

from aeshield.core.budget import Norm
from aeshield.core.model import Model
from aeshield.core.seeds import seeded
from aeshield.datasets.store import Split
from aeshield.evaluation import adapt, evaluate, score
from aeshield.evaluation.threat import is_random
from aeshield.params import file_name
from aeshield.studies.records import Records


def score_informed(
    records: Records,
    defense: str,
    model: Model,
    sample: Split,
    eps: Sequence[float],
    *,
    norm: Norm,
    seed: int,
    draws: int,
) -> None:
    """Record the strong suite's outcome at 0 and at each eps."""
    source = file_name(records.shared["classifier"], defense)
    key = {"defense": defense, "threat": "adaptive", "source": source, "attack": "strong", "norm": norm}
    draws = draws_for(model, sample.images, draws)
    for outcome in evaluate(model, sample.images, sample.labels, [0, *eps], norm=norm, seed=seed, draws=draws):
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
