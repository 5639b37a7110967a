"""Write a run's metrics and plots."""

import json
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from aeshield.params import STUDY1_TARGET, Report
from aeshield.report.charts import BLIND, charts
from aeshield.report.figures import draw_chart, draw_game, draw_headline, draw_outcomes, draw_transfer
from aeshield.report.headline import by_attacker, headline, summary
from aeshield.report.pictures import draw_examples
from aeshield.report.tables import mean_retained, paper_scores, percentages


def write_metrics(tables: dict[str, pd.DataFrame], settings: Report, folder: Path) -> None:
    rates = percentages(tables["results"])
    derived = {"headline": headline(rates, settings), "retained": mean_retained(rates), "scores": paper_scores(rates)}
    folder.mkdir(exist_ok=True)
    for name, table in (tables | derived).items():
        if name != "examples":
            _write_csv(table, folder / f"{name}.csv")
    (folder / "summary.json").write_text(json.dumps(summary(rates, settings), indent=2, allow_nan=False) + "\n")


def write_plots(tables: dict[str, pd.DataFrame], settings: Report, folder: Path) -> None:
    """Write each chart as a table for `dvc plots`, and everything that has data as a picture."""
    rates = percentages(tables["results"])
    folder.mkdir(exist_ok=True)
    for name, chart in charts(rates, tables, settings).items():
        _write_csv(chart.points, folder / f"{name}.csv")
    for name, figure in draw_figures(tables, settings):
        figure.savefig(folder / f"{name}.png", dpi=110)


def draw_figures(tables: dict[str, pd.DataFrame], settings: Report) -> Iterator[tuple[str, Figure]]:
    """Draw everything that has data, under its file's name."""
    rates = percentages(tables["results"])
    yield "headline", draw_headline(headline(rates, settings))
    for name, chart in charts(rates, tables, settings).items():
        if len(chart.points):
            yield name, draw_chart(chart)
    if len(rejecting := rates[rates.defense == "qae_plus"]):
        yield "outcomes", draw_outcomes(by_attacker(rejecting, settings))
    if len(tables["game"]):
        yield "game", draw_game(tables["game"])
    examples = tables["examples"].query("seed == seed.min()").assign(label=lambda table: table["view"])
    if len(tables["transfer"]):
        yield "transfer", draw_transfer(tables["transfer"])
    if len(shown := examples[examples.attack == "transfer"]):
        shown = shown.assign(label=shown.classifier.where(shown["view"] != "clean", "clean"))
        title = f"What each model's own gradient adds to an image, at ε = {shown.eps.max():g}"
        yield "perturbations", draw_examples(shown.drop_duplicates(["dataset", "label"]), title)
    for classifier, shown in examples.groupby("classifier"):
        attack = settings.study1_attack if classifier == STUDY1_TARGET else settings.study2_attack
        if len(shown := shown[shown.attack == attack]):
            title = f"{classifier} under {attack} at {shown.eps.max():g}, and reconstructions:\n{BLIND}"
            yield f"examples_{classifier}", draw_examples(shown, title)


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    """Budgets and noise levels are keys, and keep every digit."""
    rounded = table.round({column: 4 for column in table.columns if column not in ("eps", "x", "level")})
    rounded.to_csv(path, index=False, float_format="%.10g", lineterminator="\n")
