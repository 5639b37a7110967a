"""Join all scores into the metrics and the plots."""

import json
from pathlib import Path
from typing import Any

from aeshield.pipeline import paths
from aeshield.pipeline.files import replace_files, write_whole
from aeshield.pipeline.fingerprints import digest
from aeshield.pipeline.params.trees import read_yaml
from aeshield.report.files import metric_files, plot_files
from aeshield.report.tables import join_records
from aeshield.report.versions import versions


def report(curves: list[dict[str, Any]], pieces: list[str], origin: dict[str, str]) -> None:
    """The files are listed by the plan, because a dataset or a classifier that was removed leaves its own behind."""
    tables = join_records([file for piece in pieces if (file := Path(piece, "scores.json")).exists()], curves)
    if not len(tables["results"]):
        raise ValueError("No study has any classifier, so there is nothing to report. Add one under `studies`.")
    for name, content in (
        metric_files(tables) | {"versions.json": json.dumps(versions(), indent=2).encode() + b"\n"}
    ).items():
        write_whole(paths.METRICS / name, content)
    replace_files(paths.PLOTS, plot_files(tables))
    if digest(read_yaml(paths.PARAMS)) != origin["params"]:  # DVC records the file as it is now
        raise ValueError(f"{paths.PARAMS} changed since this run was planned. Run `dvc repro` again.")
    if count := len(tables["warnings"]):
        print(f"The evaluation has {count} warnings: see {paths.METRICS / 'warnings.csv'}.")
