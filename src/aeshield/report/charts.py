"""Families of curves, as tables that both `dvc plots` and matplotlib draw."""

from typing import NamedTuple

import pandas as pd

from aeshield.report.tables import COUNTS, over_seeds, percentages, system_names, with_intervals

EPS = "η (ε)"
BLIND = "the attacker does not know the defense"

_POINT = ["row", "column", "line", "x"]


class Chart(NamedTuple):
    """`points` has a panel's `row` and `column`, a `line`, and `x`, `y`, and a band from `low` to `high`."""

    points: pd.DataFrame
    title: str
    y_label: str
    x_label: str = EPS


def curve_charts(rates: pd.DataFrame, tables: dict[str, pd.DataFrame]) -> dict[str, Chart]:
    """Return the charts of accuracy against eps that have any point, by their files' names. `rates` are `by_study`."""
    charts: dict[str, Chart] = {}
    rates = rates.assign(row=_panel(rates), line=rates.defense, x=rates.eps)
    for study, rows in rates[rates.eps.notna()].groupby("study", sort=False):
        charts |= {f"{study}_{name}": chart for name, chart in _of_study(str(study), rows).items()}
    charts |= {"certified": _certified(tables["results"], tables["certified"]), "noise": _noise(tables["noise"])}
    return {name: chart for name, chart in charts.items() if len(chart.points)}


def reject_charts(tables: dict[str, pd.DataFrame]) -> dict[str, Chart]:
    """Return the charts of what reject rules see, and of what they would do at other thresholds."""
    charts = {
        "confidence": _confidence(tables["confidence"]),
        "roc": _over_threshold(tables["roc"], "false_positive_rate", "true_positive_rate")._replace(
            x_label="right answers rejected (%)", y_label="wrong answers rejected (%)"
        ),
        "risk_coverage": _over_threshold(tables["roc"], "coverage", "risk")._replace(
            x_label="images answered (%)", y_label="answers that are wrong (%)"
        ),
    }
    return {name: chart for name, chart in charts.items() if len(chart.points)}


def _of_study(study: str, rates: pd.DataFrame) -> dict[str, Chart]:
    right, attack = "correct and accepted (%)", rates.attack + rates.norm.map({"linf": "", "l2": " in L2"})
    # A retrained defense has a source of its own, which belongs in the same panel.
    sources = rates.groupby(["row", "line", "attacker", "attack", "norm"]).source.transform("nunique")
    source = (" from " + rates.source).where(sources > 1, "")
    rates = rates.assign(column=rates.attacker + " attacker (" + attack + source + ")")
    blind, informed = rates[rates.attacker.isin(["blind", "transfer"])], rates[rates.attacker == "informed"]
    beside = blind[blind.headline & (blind.attacker == "blind") & (blind.eps <= informed.eps.max())]
    fooled = informed[informed.headline & (informed.rejected.max() > 0)]
    fooled = fooled.assign(column=fooled.column + ": wrong and accepted", accuracy=fooled.fooled)
    return {
        "informed": Chart(
            _intervals(pd.concat([beside, informed, fooled]), "accuracy"),
            f"{study}: each defense under each attacker (95% intervals)",
            right,
        ),
        "proofs": Chart(
            _proofs(informed[informed.proved.notna()]),
            f"{study}: the best attack leaves something between attacked and proved (shaded)",
            right,
        ),
        "accuracy": Chart(_spread(blind[~blind.shows_retained], "accuracy"), f"{study}: {BLIND}", right),
        "retained": Chart(
            _spread(blind[blind.shows_retained], "retained"), f"{study}: {BLIND}", "retained accuracy (%)"
        ),
        "score": Chart(
            _spread(blind[blind.shows_score], "score"),
            f"{study}: {BLIND}.\nThe score also counts wrong answers that are rejected",
            "score (%)",
        ),
    }


def _proofs(rates: pd.DataFrame) -> pd.DataFrame:
    """Give each system a row, with its clean, attacked and proved accuracy, and a band between the last two."""
    several = rates.groupby(["row", "line"]).attack.transform("nunique") > 1
    rates = rates.assign(
        row=system_names(rates) + (" · " + rates.attack.astype(str)).where(several, ""), column=rates.dataset
    )
    means = rates.groupby(["row", "column", "x"], sort=False)[["accuracy", "proved"]].mean().reset_index()
    clean = means.groupby(["row", "column"]).accuracy.transform("first")
    lines = {
        "clean": (clean, clean),
        "attacked": (means.accuracy, means.proved),
        "proved": (means.proved, means.proved),
    }
    points = [means.assign(line=line, y=y, low=low, high=y) for line, (y, low) in lines.items()]
    return pd.concat(points)[[*_POINT, "y", "low", "high"]]


def _noise(table: pd.DataFrame) -> Chart:
    """Give a column to the shots and to each channel, with the ideal device in each."""
    total = table[COUNTS].sum(axis=1)
    table = table.assign(total=total, accuracy=100 * table.correct_accepted / total, x=table.eps)
    table["row"] = _system_panel(table)
    ideal, noisy = table[table.setting == "ideal"], table[table.setting != "ideal"]
    ideal = ideal.drop(columns="setting").merge(noisy[["setting"]].drop_duplicates(), how="cross")
    lines = [
        f"{level:g} shots" if name == "shots" else f"p = {level:g}"
        for name, level in zip(noisy.setting, noisy.level, strict=True)
    ]
    table = pd.concat([ideal.assign(line="ideal"), noisy.assign(line=lines)]).rename(columns={"setting": "column"})
    title = "On a device with few shots or noisy gates: the attacker knows it (95% intervals)"
    return Chart(_intervals(table, "accuracy"), title, "correct and accepted (%)")


def _certified(results: pd.DataFrame, certified: pd.DataFrame) -> Chart:
    rates = percentages(results).assign(row=_system_panel(results), x=results.eps)
    chance = certified.confidence.map(", with confidence {:g}".format, na_action="ignore").fillna("").astype(str)
    accuracy = 100 * certified.certified / certified.total
    certified = certified.assign(
        row=_system_panel(certified), line="certified" + chance, x=certified.eps, accuracy=accuracy
    )
    attacked = rates[rates.threat == "adaptive"]
    attacked = attacked.merge(certified[["row", "norm"]].drop_duplicates())
    both = pd.concat([attacked.assign(line="left by " + attacked.attack), certified])
    both["column"] = both.norm.map({"l2": "L2", "linf": "L∞"})
    return Chart(_intervals(both, "accuracy"), "Images whose radius exceeds ε, under what attacks leave", "correct (%)")


def _confidence(table: pd.DataFrame) -> Chart:
    clean, attacked = table[table.attack == "none"], table[(table.eps > 0) & (table.threat == "semi_white")]
    attacks = attacked[["dataset", "classifier", "defense", "attack", "norm"]].drop_duplicates()
    table = pd.concat([clean.drop(columns=["attack", "norm"]).merge(attacks), attacked])
    table = table.assign(row=_system_panel(table), line=table.attack, x=table.eps)
    table = table.melt(["row", "line", "x", "norm"], ["mean_fidelity", "mean_margin"], "signal")
    table["column"] = table.signal.astype(str) + " · " + table.norm.astype(str)
    return Chart(_spread(table, "value"), f"What the reject option sees: {BLIND}", "mean over the test images")


def _over_threshold(table: pd.DataFrame, x: str, y: str) -> Chart:
    """Curves of different seeds have different points, so these are the first seed's."""
    table = table[table.seed == table.seed.min()].dropna(subset=[x, y])
    line = table.attack.map({"none": "clean images", "mixed": "mixed set"})
    points = table.assign(row=table.dataset, column=system_names(table), line=line, x=100 * table[x], y=100 * table[y])
    title = f"Reject rules (seed {table.seed.min()}) at every threshold: {BLIND}"
    return Chart(points.assign(low=points.y, high=points.y)[[*_POINT, "y", "low", "high"]], title, y, x)


def _panel(table: pd.DataFrame) -> pd.Series:
    return table.dataset.astype(str) + " · " + table.classifier.astype(str)


def _system_panel(table: pd.DataFrame) -> pd.Series:
    return table.dataset.astype(str) + " · " + system_names(table)


def _intervals(table: pd.DataFrame, value: str) -> pd.DataFrame:
    return with_intervals(table, _POINT, value).rename(columns={"mean": "y"})[[*_POINT, "y", "low", "high"]]


def _spread(table: pd.DataFrame, value: str) -> pd.DataFrame:
    """The band is one standard deviation over the seeds."""
    points = over_seeds(table, _POINT, value).rename(columns={"mean": "y"})
    sd = points.pop("sd").fillna(0)
    return points.assign(low=points.y - sd, high=points.y + sd)
