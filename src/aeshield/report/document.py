"""What a report says: gathered from a pipeline's tables, or from the files of `aeshield evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from aeshield.report.charts import Chart
from aeshield.report.evaluations import Evaluation, Example
from aeshield.report.figures import draw_chart
from aeshield.report.files import draw_figures
from aeshield.report.headline import study_cells, study_tables
from aeshield.report.standings import NORMS, THREATS, Standing, standings
from aeshield.report.tables import COUNTS, CURVE, KEY, by_study, percentages, system_names, with_intervals
from aeshield.report.text import printable


@dataclass(frozen=True)
class Origin:
    """Where some figures come from. `doubts` are the reasons why that may not be the whole truth."""

    name: str
    facts: dict[str, str] = field(default_factory=dict)
    versions: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Document:
    """`tables` has at least `results` and `warnings`. `pictures` are PNG files whose data are not in the tables."""

    standings: list[Standing]
    tables: dict[str, pd.DataFrame]
    figures: dict[str, Figure]
    origins: list[Origin]
    pictures: dict[str, Path] = field(default_factory=dict)
    examples: dict[str, list[Example]] = field(default_factory=dict)
    studies: dict[str, pd.DataFrame] = field(default_factory=dict)


def of_pipeline(
    tables: dict[str, pd.DataFrame], pictures: dict[str, Path], origin: Origin, eps: float | None
) -> Document:
    """Compare each study's first attack of each sort, at `eps` if it has that. Redraw what the tables allow."""
    _require_eps(tables["results"], eps)
    curves = tables["curves"]
    has_eps = curves.merge(
        tables["results"][tables["results"].eps == eps][CURVE].drop_duplicates(), "left", indicator=True
    )
    tables = tables | {"curves": curves.assign(at=curves["at"].mask(has_eps["_merge"] == "both", eps))}
    rates = by_study(tables)
    compared = rates[rates.headline & ((rates.attacker != "transfer") | (rates.threat == "black_box"))]
    usual = eps or next(iter(curves["at"][curves["at"] > 0].mode()), None)
    figures = dict(draw_figures(tables))
    return Document(
        standings(compared.drop_duplicates(KEY).reset_index(drop=True), tables["warnings"], usual),
        {name: table for name, table in tables.items() if (len(table) and name != "curves") or name == "warnings"},
        figures,
        [origin],
        pictures={name: path for name, path in pictures.items() if name not in figures},
        studies=study_tables(study_cells(rates)),
    )


def of_evaluations(evaluations: Mapping[str, Evaluation], eps: float | None) -> Document:
    """Join the files, each under its name."""
    rows = pd.DataFrame([row.model_dump() for evaluation in evaluations.values() for row in evaluation.results])
    rows = rows.astype({"eps": float}).map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
    results = _without_repeats(rows[[*KEY, *COUNTS]])
    warnings = rows[KEY].assign(warning=rows.warnings).explode("warning").dropna(subset="warning").drop_duplicates()
    rates = percentages(results)
    _require_eps(rates, eps)
    curves = rates[rates.eps.notna()].groupby(["dataset", "norm"], sort=False)
    figures = {f"accuracy_{number}": draw_chart(_curves(rows)) for number, (_, rows) in enumerate(curves, 1)}
    examples = {
        "{0.classifier} on {0.dataset}, {0.attack} attack ({1})".format(each.results[0], name): each.examples
        for name, each in evaluations.items()
        if each.examples
    }
    origins = [_origin(name, evaluation) for name, evaluation in evaluations.items()]
    tables = {"results": results, "warnings": warnings}
    return Document(standings(rates, warnings, eps), tables, figures, origins, examples=examples)


def _require_eps(rates: pd.DataFrame, eps: float | None) -> None:
    if eps is not None and eps not in (budgets := sorted(set(rates.eps[rates.eps > 0]))):
        raise ValueError(f"Nothing was attacked at eps {eps:g}. The budgets are {', '.join(map(str, budgets))}.")


def _without_repeats(results: pd.DataFrame) -> pd.DataFrame:
    results = results.drop_duplicates(ignore_index=True)
    if len(clashes := results[results.duplicated(KEY)]):
        raise ValueError(
            "There are two different results for {0.classifier!r} on {0.dataset!r} under {0.attack} at eps {0.eps}. "
            "Leave one file out, or tell them apart with evaluate's --name.".format(clashes.iloc[0])
        )
    return results


def _curves(rates: pd.DataFrame) -> Chart:
    """Draw one dataset under one norm, with a panel for each attacker."""
    points = with_intervals(rates, [*CURVE, "eps"], "accuracy").sort_values("eps", kind="stable")
    source = (" from " + points.source).where(points.threat == "black_box", "")
    points = points.assign(row="", line=system_names(points) + source, x=points.eps, y=points["mean"])
    points["column"] = points.attack + ": " + points.threat.map(THREATS)
    first = points.iloc[0]
    return Chart(points, f"{first.dataset} (95% intervals)", "correct and accepted (%)", f"ε ({NORMS[first.norm]})")


def _origin(name: str, evaluation: Evaluation) -> Origin:
    facts = {"commit": evaluation.commit or "none recorded"}
    doubts = [] if evaluation.versions else [f"{name} holds counts only: no parameters, versions or commit."]
    return Origin(name, facts, evaluation.versions, evaluation.parameters, doubts)
