"""Families of curves, as tables that both `dvc plots` and matplotlib draw."""

from typing import NamedTuple

import pandas as pd

from aeshield.params import Report
from aeshield.report.headline import by_attacker
from aeshield.report.tables import COUNTS, is_blind, over_seeds, system_names, with_intervals

EPS = "η (ε)"
BLIND = "the attacker does not know the defense"

_POINT = ["row", "column", "line", "x"]


class Chart(NamedTuple):
    """`points` has a panel's `row` and `column`, a `line`, and `x`, `y`, and a band from `low` to `high`."""

    points: pd.DataFrame
    title: str
    y_label: str
    x_label: str = EPS


def charts(rates: pd.DataFrame, tables: dict[str, pd.DataFrame], settings: Report) -> dict[str, Chart]:
    """Return every chart by its file's name."""
    rates = rates.assign(row=rates.dataset + " · " + rates.classifier, line=rates.defense, x=rates.eps)
    in_sweep = rates.defense.str.fullmatch(r"dae_hidden_k\d+")
    both = by_attacker(rates[~in_sweep], settings)
    both = both[both.eps <= both.eps[both.attacker == "informed"].max()]
    both = both.assign(column=both.attacker + " attacker (" + both.attack + ")")
    blind = rates[is_blind(rates) & rates.eps.notna()]
    study1 = blind[blind.study == 1].assign(column=blind.threat + " · " + blind.attack)
    study2 = blind[blind.study == 2].assign(column=blind.attack)
    sweep = study1[study1.dataset.isin(rates.dataset[in_sweep]) & study1.defense.str.startswith("dae_hidden")]
    versus = "an attacker who does not know the defense, and one who does (95% intervals)"
    right = "correct and accepted (%)"
    return {
        "study1_informed": Chart(_intervals(both[both.study == 1], "accuracy"), f"Study 1: {versus}", right),
        "study2_informed": Chart(_intervals(both[both.study == 2], "accuracy"), f"Study 2: {versus}", right),
        "robust": _robust(rates),
        "study1_retained": Chart(
            _spread(study1[~in_sweep[study1.index]], "retained"), f"Study 1: {BLIND}", "retained accuracy (%)"
        ),
        "study1_sweep": Chart(_spread(sweep, "retained"), f"Bottleneck sizes: {BLIND}", "retained accuracy (%)"),
        "study2_accuracy": Chart(_spread(study2, "accuracy"), f"Study 2: {BLIND}", right),
        "study2_score": Chart(
            _spread(study2, "score"),
            f"Study 2: {BLIND}.\nThe paper's score also counts wrong answers that are rejected",
            "score (%)",
        ),
        "certified": _certified(rates, tables["certified"]),
        "noise": _noise(tables["noise"]),
        "confidence": _confidence(tables["confidence"]),
        "roc": _over_threshold(tables["roc"], "false_positive_rate", "true_positive_rate")._replace(
            x_label="right answers rejected (%)", y_label="wrong answers rejected (%)"
        ),
        "risk_coverage": _over_threshold(tables["roc"], "coverage", "risk")._replace(
            x_label="images answered (%)", y_label="answers that are wrong (%)"
        ),
    }


def _robust(rates: pd.DataFrame) -> Chart:
    rows = rates[(rates.study == 0) & (rates.attack == "strong")]
    rows = rows.assign(row=rows.dataset, line=system_names(rows))
    rows = rows.melt(["row", "line", "x", "total"], ["accuracy", "fooled"], "column")
    rows["column"] = rows.column.map({"accuracy": "correct and accepted", "fooled": "wrong and accepted"})
    title = "Models that stand alone, and further defenses: the attacker knows each (95% intervals)"
    return Chart(_intervals(rows, "value"), title, "images (%)")


def _noise(table: pd.DataFrame) -> Chart:
    """Give a column to the shots and to each channel, with the ideal device in each."""
    total = table[COUNTS].sum(axis=1)
    table = table.assign(total=total, accuracy=100 * table.correct_accepted / total, x=table.eps)
    table["row"] = table.dataset.astype(str) + " · " + system_names(table)
    ideal, noisy = table[table.setting == "ideal"], table[table.setting != "ideal"]
    ideal = ideal.drop(columns="setting").merge(noisy[["setting"]].drop_duplicates(), how="cross")
    lines = [
        f"{level:g} shots" if name == "shots" else f"p = {level:g}"
        for name, level in zip(noisy.setting, noisy.level, strict=True)
    ]
    table = pd.concat([ideal.assign(line="ideal"), noisy.assign(line=lines)]).rename(columns={"setting": "column"})
    title = "On a device with few shots or noisy gates: the attacker knows it (95% intervals)"
    return Chart(_intervals(table, "accuracy"), title, "correct and accepted (%)")


def _certified(rates: pd.DataFrame, certified: pd.DataFrame) -> Chart:
    certified = certified.assign(
        row=_panel(certified), line="certified", x=certified.eps, accuracy=100 * certified.certified / certified.total
    )
    attacked = rates[(rates.attack == "strong") & (rates.defense == "none") & rates.row.isin(certified.row)]
    both = pd.concat([attacked.assign(line="strong suite"), certified])
    both["column"] = both.norm.map({"l2": "L2", "linf": "L∞"})
    return Chart(_intervals(both, "accuracy"), "What is proven, under what the strong suite leaves", "correct (%)")


def _confidence(table: pd.DataFrame) -> Chart:
    clean, attacked = table[table.attack == "none"], table[table.eps > 0]
    attacks = attacked[["attack", "norm"]].drop_duplicates()
    table = pd.concat([clean.drop(columns=["attack", "norm"]).merge(attacks, how="cross"), attacked])
    table = table.assign(row=_panel(table), line=table.attack, x=table.eps)
    table = table.melt(["row", "line", "x", "norm"], ["mean_fidelity", "mean_margin"], "signal")
    table["column"] = table.signal.astype(str) + " · " + table.norm.astype(str)
    return Chart(_spread(table, "value"), f"What the reject option sees: {BLIND}", "mean over the test images")


def _over_threshold(table: pd.DataFrame, x: str, y: str) -> Chart:
    """Curves of different seeds have different points, so these are the first seed's."""
    table = table[table.seed == table.seed.min()].dropna(subset=[x, y])
    line = table.attack.map({"none": "clean images", "mixed": "mixed set"})
    points = table.assign(row="", column=_panel(table), line=line, x=100 * table[x], y=100 * table[y])
    title = f"qae_plus (seed {table.seed.min()}) at every threshold: {BLIND}"
    return Chart(points.assign(low=points.y, high=points.y)[[*_POINT, "y", "low", "high"]], title, y, x)


def _panel(table: pd.DataFrame) -> pd.Series:
    return table.dataset.astype(str) + " · " + table.classifier.astype(str)


def _intervals(table: pd.DataFrame, value: str) -> pd.DataFrame:
    return with_intervals(table, _POINT, value).rename(columns={"mean": "y"})[[*_POINT, "y", "low", "high"]]


def _spread(table: pd.DataFrame, value: str) -> pd.DataFrame:
    """The band is one standard deviation over the seeds."""
    points = over_seeds(table, _POINT, value).rename(columns={"mean": "y"})
    sd = points.pop("sd").fillna(0)
    return points.assign(low=points.y - sd, high=points.y + sd)
