"""The mixed set: each test image once, either clean or under one attack at one eps."""

from collections.abc import Mapping

import torch
from torch import Tensor

from aeshield.datasets.store import Split
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.blind import Settings, judged, unpack_set
from aeshield.pipeline.work.records import Records


def score_mixed(bench: Bench, row: Settings, attacks: Mapping[str, Settings], clean_fraction: float) -> None:
    model, records = bench.load("model"), Records(bench, **row)
    clean = bench.sample(next(iter(attacks.values())), model.image_shape)
    mixed = clean.images.clone()
    hands = iter(deal(len(clean), sum(len(attack["eps"]) for attack in attacks.values()), clean_fraction, bench.seed))
    for name, attack in attacks.items():
        for (_, images, _), rows in zip(unpack_set(bench, f"set:{name}", attack, clean.images), hands, strict=False):
            mixed[rows] = images[rows]
    records.add_outcome(judged(records, model, Split(mixed, clean.labels), eps=None, with_curves=True), eps=None)
    records.write()


def deal(count: int, n_hands: int, clean_fraction: float, seed: int) -> tuple[Tensor, ...]:
    """Deal the images that do not stay clean into equal hands, at random."""
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    return order[round(clean_fraction * count) :].tensor_split(n_hands)
