"""Join all scores into the metrics and the plots."""

import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from aeshield.params import Params
from aeshield.report.files import write_metrics, write_plots
from aeshield.report.tables import join_records
from aeshield.report.versions import versions
from stages.common import paths
from stages.common.runner import run_stage


def main(params: Params) -> None:
    tables = join_records(_score_files(params))
    write_metrics(tables, params.report, paths.METRICS)
    write_plots(tables, params.report, paths.PLOTS)
    (paths.METRICS / "versions.json").write_text(json.dumps(versions(), indent=2) + "\n")
    if count := len(tables["warnings"]):
        print(f"The evaluation has {count} warnings: see {paths.METRICS / 'warnings.csv'}.")


def _score_files(params: Params) -> Iterator[Path]:
    """List the files by the parameters, because an entry that was removed from them leaves its files behind."""
    sweep, study2 = params.study1.sweep, params.study2
    for dataset, seed in product(params.datasets, params.seeds):
        systems = [("mlp", defense) for defense in ["none", *(sweep.defenses if dataset in sweep.datasets else [])]]
        systems += product(study2.classifiers, ["none", *study2.purifiers, "qae_plus"])
        for group, (classifier, defense) in product(("blind", "adaptive"), systems):
            yield paths.scores(dataset, seed, group, f"{classifier}_{defense}")
        yield from (paths.scores(dataset, seed, "certified", name) for name in study2.classifiers)
        yield from (paths.scores(dataset, seed, "transfer", name) for name in params.transfer.models)
        around = [f"{inner}_{name}" for inner, name in product(params.defenses.around, params.defenses.recipes)]
        yield from (paths.scores(dataset, seed, "alone", name) for name in [*params.models, *around])
        yield from (paths.scores(dataset, seed, "noise", name) for name in params.noise.models)
        if dataset in params.game.datasets:
            yield paths.scores(dataset, seed, "game", "mlp_dae_hidden")


if __name__ == "__main__":
    run_stage(main)
