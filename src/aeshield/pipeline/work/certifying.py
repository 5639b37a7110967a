"""Prove what can be proved of a system, on the images and up to the budgets of its attacks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aeshield.certificates.certificate import Certificate, certify, three_counts
from aeshield.core.budget import UNIT_RANGE
from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.records import Records

_CURVE_POINTS = 61


def prove(bench: Bench, row: Mapping[str, Any], attack: Mapping[str, Any]) -> None:
    """Set what is proved in L∞ beside what the informed attack left, image by image."""
    model, records, sizes = bench.load("model"), Records(bench, **row), [0.0, *attack["eps"]]
    bounds = UNIT_RANGE if attack["clip"] else (-math.inf, math.inf)
    sample = bench.sample(attack, model.image_shape)
    found = _certified(records, model, sample, eps=sizes, bounds=bounds, scale=bench.scale(attack), radii=False)
    if found and found.proved is not None:
        held = bench.read_held("attacked")
        for eps, attacked, proved in zip(sizes, held, found.proved.cpu(), strict=True):
            records.add("proofs", eps=eps, **three_counts(held[0], attacked, proved, eps=eps), method=found.method)
    records.write()


def count_radii(bench: Bench, row: Mapping[str, Any], attacks: Sequence[Mapping[str, Any]]) -> None:
    model, records = bench.load("model"), Records(bench, **row)
    by_norm = {attack["norm"]: (attack, bench.sample(attack, model.image_shape)) for attack in reversed(attacks)}
    found = _certified(records, model, max((sample for _, sample in by_norm.values()), key=len))
    for norm, (attack, sample) in by_norm.items():
        if found and (radii := found.radii.get(norm)) is not None:
            for eps in np.linspace(0, max(attack["eps"]), _CURVE_POINTS).round(6).tolist():
                counts = dict(certified=int((radii[: len(sample)] > eps).sum()), total=len(sample))
                records.add("certified", norm=norm, eps=eps, **counts, confidence=found.confidence)
    records.write()


def _certified(records: Records, model: Model, sample: Split, **options: Any) -> Certificate | None:
    try:
        return certify(model, sample, **options)
    except ValueError as refusal:
        print("{classifier} with the defense {defense} gets no certificate.".format_map(records.shared), refusal)
        return None
