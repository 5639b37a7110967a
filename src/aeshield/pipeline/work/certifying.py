"""Certify a classifier, on the images and up to the budgets of some attacks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aeshield.certificates import certify
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.records import Records

_CURVE_POINTS = 61


def prove(bench: Bench, classifier: str, attacks: Sequence[Mapping[str, Any]]) -> None:
    model, records = bench.load("model"), Records(bench, classifier=classifier)
    by_norm = {attack["norm"]: (attack, bench.sample(attack, model.image_shape)) for attack in reversed(attacks)}
    try:
        certificate = certify(model, max((sample for _, sample in by_norm.values()), key=len))
    except (TypeError, ValueError) as refusal:
        print(f"{classifier} gets no certificate. {refusal}")
        by_norm = {}
    for norm, (attack, sample) in by_norm.items():
        radii = getattr(certificate, norm)[: len(sample)]
        for eps in np.linspace(0, max(attack["eps"]), _CURVE_POINTS).round(6).tolist():
            records.add("certified", norm=norm, eps=eps, certified=int((radii > eps).sum()), total=len(radii))
    records.write()
