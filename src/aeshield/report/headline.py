"""The few figures that say how each defense holds: a table for each study, and what `dvc metrics` shows."""

from typing import Any

import pandas as pd

from aeshield.report.tables import COUNTS, mean_retained, paper_scores, worst_cells

SYSTEM = ["dataset", "classifier", "defense"]


def study_cells(rates: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each study, system and attack, in percent, from the rows of `by_study`."""
    clean = rates[rates.eps == 0].assign(attacker="none", attack="none", norm="linf", source="", headline=True)
    is_own = (rates.attacker == "transfer") & (rates.threat == "semi_white")
    attacked = rates[(rates.eps == rates["at"]) & (rates.eps > 0) & ~is_own]
    attacker = ["attacker", "attack", "norm", "eps", "headline", "summary"]
    table = worst_cells(clean, attacked, ["study", *SYSTEM], attacker).drop(columns=COUNTS)
    return table.iloc[table.groupby(["study", *SYSTEM], sort=False).ngroup().argsort(kind="stable")]


def study_tables(cells: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return each study's table for a paper: classifier × defense under each attacker, as mean ± sd over the seeds."""
    norms = cells.norm.map({"linf": "", "l2": " in L2"})
    attack = cells.attacker + ": " + cells.attack + ", ε = " + cells.eps.map("{:g}".format) + norms
    cells = cells.assign(
        column=attack.where(cells.attacker != "none", "clean"), figure=_figure(cells.accuracy, cells.sd)
    )
    proved = cells[cells.proved.notna()]
    proved = proved.assign(
        column="proved, ε = " + proved.eps.map("{:g}".format).astype(str),
        figure=_figure(proved.proved, proved.proved_sd),
    )
    cells = pd.concat([cells, proved]) if len(proved) else cells
    return {
        str(study): rows.pivot_table("figure", SYSTEM, "column", aggfunc="first", sort=False)
        .reindex(pd.MultiIndex.from_frame(rows[SYSTEM].drop_duplicates()))
        .rename_axis(columns=None)
        .reset_index()
        for study, rows in cells.groupby("study", sort=False)
    }


def _figure(mean: pd.Series, sd: pd.Series) -> list[str]:
    return [f"{m:.1f}" + (f" ± {s:.1f}" if pd.notna(s) else "") for m, s in zip(mean, sd, strict=True)]


def headline(rates: pd.DataFrame) -> pd.DataFrame:
    """Return one row a system and attacker (none, blind or informed). Where studies share one, the first counts."""
    cells = study_cells(rates[rates.headline & (rates.attacker != "transfer")]).drop_duplicates([*SYSTEM, "attacker"])
    order = cells.groupby("dataset", sort=False).ngroup().argsort(kind="stable")
    columns = ["attacker", "attack", "eps", "total", "accuracy", "sd", "low", "high", "fooled", "rejected", "proved"]
    return cells.iloc[order][[*SYSTEM, *columns]]


def summary(rates: pd.DataFrame) -> dict[str, Any]:
    """Return what `dvc metrics` shows, as {dataset: {classifier: {defense: {figure: percent}}}}."""
    tree: dict[str, Any] = {}

    def put(row: Any, **figures: float) -> None:
        """A figure that is undefined, as the `sd` of one seed is, is left out."""
        leaf = tree.setdefault(row.dataset, {}).setdefault(row.classifier, {}).setdefault(row.defense, {})
        leaf.update({name: round(value, 2) for name, value in figures.items() if pd.notna(value)})

    shown = rates[rates.summary & rates.headline]
    rejecting = set(shown[shown.rejected > 0][["classifier", "defense"]].itertuples(index=False, name=None))
    for row in headline(shown).itertuples():
        rejects = (row.classifier, row.defense) in rejecting
        name = "clean" if row.attacker == "none" else row.attacker
        put(row, **{name: row.accuracy, f"{name}_sd": row.sd}, proved=row.proved)
        if row.attacker != "none":
            put(row, **{f"{name}_ci95": max(row.high - row.accuracy, row.accuracy - row.low)})
        if rejects and row.attacker == "none":
            put(row, clean_coverage=100 - row.rejected)
        if rejects and row.attacker == "informed":
            put(row, informed_fooled=row.fooled, informed_rejected=row.rejected)
    cells = study_cells(shown[~shown.shows_retained])
    for row in cells[cells.attacker == "transfer"].drop_duplicates(SYSTEM).itertuples():
        put(row, transfer=row.accuracy, transfer_sd=row.sd)
    for row in mean_retained(rates[rates.shows_retained & rates.headline]).itertuples():
        put(row, **{f"retained_{row.threat}": row.mean_retained, f"retained_{row.threat}_sd": row.sd})
    for row in paper_scores(shown[shown.attacker == "mixed"]).itertuples():
        if (row.classifier, row.defense) in rejecting:
            put(row, mixed_accuracy=row.accuracy, mixed_score=row.score)
    return tree
