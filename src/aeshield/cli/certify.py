"""`aeshield certify`: how many answers are proven right at each budget, and each image's radii."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aeshield.certificates import certify
from aeshield.cli.options import DataChoice, ModelChoice
from aeshield.cli.results import accuracy, accuracy_cells, dataset_name, with_origin, write_results
from aeshield.cli.subjects import open_data, open_model
from aeshield.cli.terminal import aside, clock, print_json, print_table


def run(choice: ModelChoice, data: DataChoice, budgets: Sequence[float], *, as_json: bool, out: Path | None) -> None:
    with aside():
        subject, test = open_data(data, open_model(choice))
        with clock("certifying"):
            certificate = certify(subject.model, test.images, test.labels)
    radii = {"l2": certificate.l2, "linf": certificate.linf}
    rows: list[dict[str, Any]] = []
    for norm, radius in radii.items():
        for eps in budgets:
            proven = int((radius > eps).sum())
            key = {"dataset": dataset_name(data), "classifier": subject.name, "norm": norm, "eps": eps}
            rows.append(key | {"certified": proven} | accuracy(proven, len(test)))
    document = with_origin(rows, subject, data)
    document["radii"] = {norm: [r if r < math.inf else None for r in each.tolist()] for norm, each in radii.items()}
    if out:
        write_results(document, out)
    if as_json:
        print_json(document)
    else:
        shown = ("norm", "eps", "certified", "total")
        print_table([{column: row[column] for column in shown} | accuracy_cells(row) for row in rows])
