"""Join the recorded tables, and derive every percentage from their counts."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from aeshield.core.intervals import wilson_interval
from aeshield.params import STUDY1_TARGET
from aeshield.report.text import printable

KEY = ["dataset", "seed", "classifier", "defense", "threat", "source", "attack", "norm", "eps"]
COUNTS = ["correct_accepted", "correct_rejected", "wrong_accepted", "wrong_rejected"]
CURVE = [column for column in KEY if column not in ("seed", "eps")]

_NAMES = [*CURVE, "warning"]
_RUN = ["dataset", "seed", "classifier"]
_EQUILIBRIUM = ["defender_share", "attacker_share", "value"]
_COLUMNS = {
    "results": [*KEY, *COUNTS],
    "warnings": [*KEY, "warning"],
    "confidence": [*KEY, "mean_fidelity", "mean_margin", "threshold"],
    "roc": [*KEY, "slack", "false_positive_rate", "true_positive_rate", "coverage", "risk", "area"],
    "certified": [*_RUN, "norm", "eps", "certified", "total"],
    "transfer": [*_RUN, "parameters", "source", "norm", "eps", "right_before", "spoiled"],
    "parameters": [*_RUN, "defense", "parameters", "post_selection"],
    "game": [*_RUN, "eps", "defender", "attacker", "right", "right_clean", "total", *_EQUILIBRIUM],
    "noise": [*_RUN, "defense", "setting", "level", "norm", "eps", *COUNTS],
    "examples": [*_RUN, "view", "attack", "eps", "images"],
}


def join_records(files: Iterable[Path]) -> dict[str, pd.DataFrame]:
    """Return every table, with the rows of all these files."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for file in files:
        for table, part in json.loads(file.read_text()).items():
            rows[table] += part
    tables = {table: pd.DataFrame(rows[table], columns=columns) for table, columns in _COLUMNS.items()}
    tables["transfer"]["success_rate"] = _percent(tables["transfer"].spoiled, tables["transfer"].right_before)
    return tables


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    """Read back a folder of metrics. Names such as `NA` and `010` stay names, and a table with no file is empty."""
    tables = {name: pd.DataFrame(columns=columns) for name, columns in _COLUMNS.items()}
    for path in sorted(folder.glob("*.csv")):
        try:
            table = pd.read_csv(path, dtype=dict.fromkeys(_NAMES, str), keep_default_na=False, na_values=[""])
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        for column in table.columns.intersection(_NAMES):
            table[column] = table[column].map(printable, na_action="ignore").astype(table[column].dtype)
        tables[path.stem] = table
    if missing := [column for column in _COLUMNS["results"] if column not in tables["results"]]:
        raise ValueError(f"{folder / 'results.csv'} has no column {missing[0]}.")
    return tables


def percentages(results: pd.DataFrame) -> pd.DataFrame:
    """Add to each row of results its shares of the images, in percent, and its `study`: 1, 2, or 0 for neither."""
    total = results[COUNTS].sum(axis=1)
    alone = (results.attack == "none").groupby([results.classifier, results.defense]).transform("any").astype(bool)
    study = (2 - (results.classifier == STUDY1_TARGET)).where(~alone, 0)
    clean = results[(study == 1) & is_blind(results)].query("defense == 'none' and threat == 'semi_white' and eps == 0")
    right_before = clean.groupby(_RUN).correct_accepted.first().rename("right_before")
    right_before = results.join(right_before, on=_RUN).right_before.where(is_blind(results))
    return results.assign(
        study=study,
        total=total,
        accuracy=_percent(results.correct_accepted, total),
        fooled=_percent(results.wrong_accepted, total),
        rejected=_percent(results.correct_rejected + results.wrong_rejected, total),
        score=_percent(results.correct_accepted + results.wrong_rejected, total),
        retained=_percent(results.correct_accepted, right_before),
    )


def is_blind(results: pd.DataFrame) -> pd.Series:
    """Select the rows of the two studies' own protocols."""
    return (results.threat != "adaptive") & ~results.attack.isin(["transfer", "none"])


def system_names(rows: pd.DataFrame) -> pd.Series:
    """Name each row's classifier, with its defense if it has one."""
    return rows.classifier.astype(str) + (" + " + rows.defense.astype(str)).where(rows.defense != "none", "")


def over_seeds(table: pd.DataFrame, by: Sequence[str], value: str) -> pd.DataFrame:
    """Return the `mean` of a value over the seeds, and its standard deviation `sd`, which is NaN for one seed."""
    return table.groupby(list(by), sort=False, dropna=False)[value].agg(mean="mean", sd="std").reset_index()


def with_intervals(table: pd.DataFrame, by: Sequence[str], value: str) -> pd.DataFrame:
    """Add to `over_seeds` the 95% interval, `low` to `high`, that the number of images allows.

    All seeds share their images, so more seeds do not narrow it.
    """
    means = over_seeds(table, [*by, "total"], value)
    ends = [wilson_interval(mean / 100 * total, total) for mean, total in zip(means["mean"], means.total, strict=True)]
    return means.assign(low=[100 * low for low, _ in ends], high=[100 * high for _, high in ends])


def mean_retained(rates: pd.DataFrame) -> pd.DataFrame:
    """Return study 1's measure: the retained accuracy, averaged over every eps above 0."""
    attacked = rates[rates.retained.notna() & (rates.eps > 0)]
    by = ["dataset", "threat", "defense", "attack"]
    by_seed = attacked.groupby([*by, "seed"], sort=False).retained.mean().reset_index()
    return over_seeds(by_seed, by, "retained").rename(columns={"mean": "mean_retained"})


def paper_scores(rates: pd.DataFrame) -> pd.DataFrame:
    """Return study 2's measure, beside the four counts without which it misleads. All are means over the seeds."""
    blind = rates[is_blind(rates) & (rates.study == 2)]
    by = ["dataset", "classifier", "defense", "attack", "eps"]
    means = {column: (column, "mean") for column in [*COUNTS, "accuracy", "score"]}
    spreads = {f"{column}_sd": (column, "std") for column in ("accuracy", "score")}
    return blind.groupby(by, sort=False, dropna=False).agg(**means, **spreads).reset_index()


def _percent(part: pd.Series, whole: pd.Series) -> pd.Series:
    return 100 * part / whole.where(whole > 0)
