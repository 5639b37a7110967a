"""`aeshield certify`: how many answers are right, how many an attack leaves, and how many are proved."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aeshield.attacks import build_attack
from aeshield.certificates.certificate import Certificate, certify, three_counts
from aeshield.cli.options import AttackChoice, DataChoice, ModelChoice, keywords
from aeshield.cli.results import accuracy, accuracy_cells, dataset_name, with_origin, write_results
from aeshield.cli.subjects import open_data, open_model
from aeshield.cli.terminal import aside, clock, print_json, print_table
from aeshield.core.budget import OVERSHOOT
from aeshield.datasets.store import Split
from aeshield.evaluation import evaluate


def run(choice: ModelChoice, data: DataChoice, threat: AttackChoice, *, as_json: bool, out: Path | None) -> None:
    with aside():
        attack = build_attack(threat.name, keywords(threat.options, "--attack-option"))
        subject, test = open_data(data, open_model(choice))
        scale = subject.scale(threat.scale)
        with clock("certifying"):
            found = certify(subject.model, test.images, test.labels, threat.eps, scale=scale)
        key = {"dataset": dataset_name(data), "classifier": subject.name}
        rows = [
            key | row | {"method": found.method} | accuracy(row["certified"], len(test))
            for row in _counts(found, subject.model, test, attack=attack, scale=scale)
        ]
    attacker = {"attack": Path(threat.name).name, "options": threat.options, "scale": threat.scale}
    document = with_origin(rows, subject, data, attacker=attacker)
    document["radii"] = {
        norm: [radius if radius < math.inf else None for radius in radii.tolist()]
        for norm, radii in found.radii.items()
    }
    if out:
        write_results(document, out)
    if as_json:
        print_json(document)
    else:
        shown: list[str] = [name for name in ("norm", "eps", "total", "clean", "attacked", "proved") if name in rows[0]]
        shown += ["certified", "confidence"] if found.confidence else []
        rows.sort(key=lambda row: row["norm"] == "l2")
        print_table([{column: row[column] for column in shown} | accuracy_cells(row) for row in rows])


def _counts(found: Certificate, model: Any, test: Split, **attacker: Any) -> Iterator[dict[str, Any]]:
    """A smoothed model's radii are likely, not proved. It is not attacked, since each answer takes many votes."""
    in_l2 = [found.radii["l2"] > eps * (1 + 2 * OVERSHOOT) for eps in found.eps] if "l2" in found.radii else None
    if found.proved is None:
        for eps, likely in zip(found.eps, in_l2 or (), strict=True):
            yield dict(norm="l2", eps=eps, certified=int(likely.sum()), confidence=found.confidence)
        return
    proofs: dict[Any, Any] = {"l2": in_l2, "linf": found.proved}
    for norm in (norm for norm in proofs if proofs[norm] is not None):
        outcomes = evaluate(model, test.images, test.labels, found.eps, norm=norm, **attacker)
        for outcome, proved in zip(outcomes, proofs[norm], strict=True):
            counts = three_counts(found.correct, outcome.correct & outcome.accepted, proved, eps=outcome.eps)
            yield dict(norm=norm, eps=outcome.eps, **counts, certified=counts["proved"])
