"""The few figures that say how each defense holds: against the blind attacker, and against the informed one."""

from typing import Any

import pandas as pd

from aeshield.params import STUDY1_TARGET, Report
from aeshield.report.tables import mean_retained, paper_scores, with_intervals

SYSTEM = ["dataset", "classifier", "defense"]


def by_attacker(rates: pd.DataFrame, settings: Report) -> pd.DataFrame:
    """Keep the rows that the headline compares, and name their `attacker`: blind or informed."""
    shown = rates.study.map({0: "none", 1: settings.study1_attack, 2: settings.study2_attack})
    blind = rates[(rates.threat == "semi_white") & (rates.attack == shown)]
    informed = rates[(rates.attack == "strong") & (rates.norm == "linf")]
    return pd.concat([blind.assign(attacker="blind"), informed.assign(attacker="informed")])


def headline(rates: pd.DataFrame, settings: Report) -> pd.DataFrame:
    """Return one row a defense and attacker (none, blind or informed), in percent, at the report's eps."""
    rows = by_attacker(rates, settings)
    clean = rows[(rows.attacker == "blind") & (rows.eps == 0)].assign(attacker="none", attack="none")
    rows, by = pd.concat([clean, rows[rows.eps == settings.eps]]), [*SYSTEM, "attacker", "attack", "eps"]
    table = with_intervals(rows, by, "accuracy").rename(columns={"mean": "accuracy"})
    table = table.join(rows.groupby(by)[["fooled", "rejected"]].mean(), on=by)
    return table.iloc[table.groupby(SYSTEM, sort=False).ngroup().argsort(kind="stable")]


def summary(rates: pd.DataFrame, settings: Report) -> dict[str, Any]:
    """Return what `dvc metrics` shows, as {dataset: {classifier: {defense: {figure: percent}}}}."""
    tree: dict[str, Any] = {}

    def put(row: Any, classifier: str, **figures: float) -> None:
        """A figure that is undefined, as the `sd` of one seed is, is left out."""
        leaf = tree.setdefault(row.dataset, {}).setdefault(classifier, {}).setdefault(row.defense, {})
        leaf.update({name: round(value, 2) for name, value in figures.items() if pd.notna(value)})

    rejected = rates[(rates.rejected > 0) | (rates.defense == "qae_plus")]
    rejecting = set(zip(rejected.classifier, rejected.defense, strict=True))
    for row in headline(rates[rates.defense.isin(settings.defenses) | (rates.study == 0)], settings).itertuples():
        rejects = (row.classifier, row.defense) in rejecting
        name = "clean" if row.attacker == "none" else row.attacker
        put(row, row.classifier, **{name: row.accuracy, f"{name}_sd": row.sd})
        if row.attacker != "none":
            put(row, row.classifier, **{f"{name}_ci95": max(row.high - row.accuracy, row.accuracy - row.low)})
        if rejects and row.attacker == "none":
            put(row, row.classifier, clean_coverage=100 - row.rejected)
        if rejects and row.attacker == "informed":
            put(row, row.classifier, informed_fooled=row.fooled, informed_rejected=row.rejected)
    for row in mean_retained(rates[rates.attack == settings.study1_attack]).itertuples():
        put(row, STUDY1_TARGET, **{f"retained_{row.threat}": row.mean_retained, f"retained_{row.threat}_sd": row.sd})
    for row in paper_scores(rates[(rates.attack == "mixed") & (rates.defense == "qae_plus")]).itertuples():
        put(row, row.classifier, mixed_accuracy=row.accuracy, mixed_score=row.score)
    return tree
