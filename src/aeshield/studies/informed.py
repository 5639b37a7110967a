"""Score a defense against an attacker who knows it."""

from collections.abc import Sequence

from aeshield.core.budget import Norm
from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.evaluation import evaluate
from aeshield.studies.records import Records


def score_informed(
    records: Records, defense: str, model: Model, sample: Split, eps: Sequence[float], *, norm: Norm, seed: int
) -> None:
    """Record the strong suite's outcome at 0 and at each eps."""
    classifier = records.shared["classifier"]
    source = classifier if defense == "none" else f"{classifier}_{defense}"
    key = {"defense": defense, "threat": "adaptive", "source": source, "attack": "strong", "norm": norm}
    for outcome in evaluate(model, sample.images, sample.labels, [0, *eps], norm=norm, seed=seed):
        records.add_outcome(outcome, **key)
