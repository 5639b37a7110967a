"""What `evaluate` and `certify` write: rows of results, with the parameters, versions and commit behind them."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aeshield.cli.git import describe_commit
from aeshield.cli.options import DataChoice
from aeshield.cli.subjects import Subject
from aeshield.core.intervals import wilson_interval
from aeshield.report.versions import versions


def dataset_name(data: DataChoice) -> str:
    path = data.path.resolve()
    return path.name if path.is_dir() else path.stem


def accuracy(hits: int, total: int) -> dict[str, float]:
    low, high = wilson_interval(hits, total)
    return {"total": total, "accuracy": hits / total, "accuracy_low": low, "accuracy_high": high}


def accuracy_cells(row: dict[str, Any]) -> dict[str, str]:
    interval = f"{100 * row['accuracy_low']:.1f} to {row['accuracy_high']:.1%}"
    return {"accuracy": f"{row['accuracy']:.1%}", "95% interval": interval}


def with_origin(rows: list[dict[str, Any]], subject: Subject, data: DataChoice, **parameters: Any) -> dict[str, Any]:
    sample = asdict(data) | {"path": data.path.resolve().name, "n_images": rows[0]["total"], "classes": subject.classes}
    return {
        "results": rows,
        "parameters": {"model": subject.origin, "data": sample, **parameters},
        "versions": versions(),
        "commit": describe_commit(Path()),
    }


def write_results(document: dict[str, Any], path: Path) -> None:
    """A CSV file gets the rows alone."""
    if path.suffix.lower() == ".csv":
        import pandas as pd  # with Matplotlib, a second that most calls need not spend

        from aeshield.report.exports import to_csv

        text = to_csv(
            pd.DataFrame(document["results"]).map(lambda cell: " ".join(cell) if isinstance(cell, list) else cell)
        )
    else:
        text = json.dumps(document, indent=2, allow_nan=False) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")
