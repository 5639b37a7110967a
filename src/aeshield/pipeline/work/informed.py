"""Score a defense against an attacker who knows it."""

from collections.abc import Mapping
from typing import Any

import torch

from aeshield.core.model import Model
from aeshield.core.outcome import Outcome
from aeshield.datasets.store import Split
from aeshield.evaluation.driver import evaluate
from aeshield.pipeline.work import attacking
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.records import Records

try_out = attacking.try_out

_UNTRAINED = (
    "With no attack, the model does no better than always giving the commonest class. It needs more training, or its "
    "defense spoils the images."
)


def attack_whole(bench: Bench, row: Mapping[str, Any], attack: Mapping[str, Any]) -> None:
    model, records = bench.load("model"), Records(bench, **row)
    sample = bench.sample(attack, model.image_shape)
    clean, *attacked = outcomes_of(bench, model, sample, attack)
    records.add_outcome(clean, *([_UNTRAINED] if clean.correct.sum() <= sample.labels.bincount().max() else []))
    for outcome in attacked:
        records.add_outcome(outcome)
    bench.write_held(torch.stack([outcome.correct & outcome.accepted for outcome in (clean, *attacked)]))
    records.write()


def outcomes_of(bench: Bench, model: Model, sample: Split, attack: Mapping[str, Any]) -> list[Outcome]:
    """Return the outcome at 0 and at each eps."""
    options = attacking.options_of(bench, model, sample.images, attack)
    options |= dict(norm=attack["norm"], clip=attack["clip"], scale=bench.scale(attack))
    return evaluate(model, sample, eps=[0, *attack["eps"]], **options)
