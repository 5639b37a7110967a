"""Join the recorded tables, and derive every percentage from their counts."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from aeshield.core.intervals import wilson_interval
from aeshield.report.text import printable

KEY = ["dataset", "seed", "classifier", "defense", "threat", "source", "attack", "norm", "eps"]
COUNTS = ["correct_accepted", "correct_rejected", "wrong_accepted", "wrong_rejected"]
CURVE = [column for column in KEY if column not in ("seed", "eps")]

# A row of the table `curves` says that a study shows a curve, as whose attack, and at which eps it is compared.
LAYOUT = ["study", "attacker", *CURVE, "at", "headline", "summary", "shows_retained", "shows_score"]

USUAL_EPS = 0.1
_NAMES = [*CURVE, "warning", "study"]
_RUN = ["dataset", "seed", "classifier"]
_PROOF = [*_RUN, "defense", "attack", "eps"]
_EQUILIBRIUM = ["defender_share", "attacker_share", "value"]
_COLUMNS = {
    "results": [*KEY, *COUNTS],
    "warnings": [*KEY, "warning"],
    "confidence": [*KEY, "mean_fidelity", "mean_margin", "threshold"],
    "roc": [*KEY, "slack", "false_positive_rate", "true_positive_rate", "coverage", "risk", "area"],
    "certified": [*_RUN, "norm", "eps", "certified", "total", "defense", "confidence"],
    "proofs": [*_PROOF, "total", "clean", "attacked", "proved", "method"],
    "transfer": [*_RUN, "parameters", "source", "attack", "norm", "eps", "right_before", "spoiled"],
    "parameters": [*_RUN, "defense", "parameters", "post_selection"],
    "game": [*_RUN, "eps", "defender", "attacker", "right", "right_clean", "total", *_EQUILIBRIUM],
    "noise": [*_RUN, "defense", "setting", "level", "norm", "eps", *COUNTS],
    "examples": [*KEY, "view", "images"],
}


def join_records(files: Iterable[Path], curves: Sequence[Mapping[str, Any]]) -> dict[str, pd.DataFrame]:
    """Return every table, with the rows of all these files."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for file in files:
        for table, part in json.loads(file.read_text()).items():
            rows[table] += part
    tables = {table: pd.DataFrame(rows[table], columns=columns) for table, columns in _COLUMNS.items()}
    tables["curves"] = pd.DataFrame(curves, columns=LAYOUT).astype({"at": float})
    sent = tables["curves"].query("attacker == 'transfer'")[["dataset", "classifier", "source", "attack", "norm"]]
    transfer = tables["transfer"].merge(sent.drop_duplicates())
    tables["transfer"] = transfer.assign(success_rate=_percent(transfer.spoiled, transfer.right_before))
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
    tables["certified"] = tables["certified"].reindex(columns=_COLUMNS["certified"]).fillna({"defense": "none"})
    if missing := [column for column in (*KEY, *COUNTS) if column not in tables["results"]]:
        raise ValueError(f"{folder / 'results.csv'} has no column {missing[0]}.")
    return tables if "curves" in tables else tables | {"curves": as_one_study(tables["results"])}


def as_one_study(results: pd.DataFrame) -> pd.DataFrame:
    """Lay results out that come with no table of curves."""
    budgets = results.groupby(CURVE, sort=False).eps
    curves = budgets.agg(lambda eps: USUAL_EPS if USUAL_EPS in set(eps) else eps.iloc[len(eps) // 2]).reset_index(
        name="at"
    )
    attacker = curves.threat.map({"semi_white": "blind", "black_box": "transfer", "adaptive": "informed"})
    attacker = attacker.mask(curves.attack.isin(["none", "mixed"]), curves.attack)
    first = (curves.attack + curves.norm).groupby([curves.classifier, attacker]).transform("first")
    flags = dict(headline=curves.attack + curves.norm == first, summary=True, shows_retained=False, shows_score=False)
    return curves.assign(study="results", attacker=attacker, **flags)[LAYOUT]


def by_study(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the `percentages` of the results, once for each study that shows them, in the studies' order.

    A row of an informed attack in L∞ has the percentage that is `proved` too, if there is a proof.
    """
    rates, proofs = percentages(tables["results"]), tables.get("proofs", pd.DataFrame(columns=_COLUMNS["proofs"]))
    proved = proofs[_PROOF].assign(threat="adaptive", norm="linf", proved=_percent(proofs.proved, proofs.total))
    rates = rates.merge(proved, "left") if len(proved) else rates.assign(proved=math.nan)
    return tables["curves"].merge(rates, on=CURVE)


def percentages(results: pd.DataFrame) -> pd.DataFrame:
    """Add to each row of results its shares of the images, in percent.

    `retained` is its accuracy over that of the bare classifier with no attack.
    """
    total = results[COUNTS].sum(axis=1)
    accuracy, by = _percent(results.correct_accepted, total), [*_RUN, "threat", "attack", "norm"]
    bare = accuracy.where((results.defense == "none") & (results.eps == 0))
    return results.assign(
        total=total,
        accuracy=accuracy,
        fooled=_percent(results.wrong_accepted, total),
        rejected=_percent(results.correct_rejected + results.wrong_rejected, total),
        score=_percent(results.correct_accepted + results.wrong_rejected, total),
        retained=_percent(accuracy, bare.groupby([results[column] for column in by]).transform("first")),
    )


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


def worst_cells(clean: pd.DataFrame, attacked: pd.DataFrame, system: list[str], attacker: list[str]) -> pd.DataFrame:
    """Return a row for each system and attacker, with the means over the seeds and the accuracy's interval.

    With no attack, the largest sample counts. Of several sources of one attack, the most harmful does.
    """
    clean = clean[clean.total == clean.groupby(system).total.transform("max")].drop_duplicates([*system, "seed"])
    rows, by = pd.concat([clean.drop(columns="proved", errors="ignore"), attacked]), [*system, *attacker, "source"]
    cells = with_intervals(rows, by, "accuracy").rename(columns={"mean": "accuracy"})
    means = rows.columns.intersection([*COUNTS, "fooled", "rejected", "proved", "warned"])
    cells = cells.join(rows.groupby([*by, "total"])[list(means)].mean(), on=[*by, "total"])
    if "proved" in rows:
        cells = cells.join(rows.groupby([*by, "total"]).proved.std().rename("proved_sd"), on=[*by, "total"])
    return cells.sort_values("accuracy", kind="stable").drop_duplicates([*system, *attacker]).sort_index()


def mean_retained(rates: pd.DataFrame) -> pd.DataFrame:
    """Return Sahay et al.'s measure of blind attacks: the retained accuracy, averaged over every eps above 0."""
    attacked = rates[(rates.threat != "adaptive") & (rates.eps > 0)].drop_duplicates(KEY)
    by = ["dataset", "classifier", "threat", "defense", "attack"]
    by_seed = attacked.groupby([*by, "seed"], sort=False).retained.mean().reset_index()
    return over_seeds(by_seed, by, "retained").rename(columns={"mean": "mean_retained"})


def paper_scores(rates: pd.DataFrame) -> pd.DataFrame:
    """Return Andrews et al.'s measure of blind attacks, beside the four counts without which it misleads."""
    blind = rates[(rates.threat == "semi_white") & (rates.attack != "none")].drop_duplicates(KEY)
    by = ["dataset", "classifier", "defense", "attack", "eps"]
    means = {column: (column, "mean") for column in [*COUNTS, "accuracy", "score"]}
    spreads = {f"{column}_sd": (column, "std") for column in ("accuracy", "score")}
    return blind.groupby(by, sort=False, dropna=False).agg(**means, **spreads).reset_index()


def _percent(part: pd.Series, whole: pd.Series) -> pd.Series:
    return 100 * part / whole.where(whole > 0)
