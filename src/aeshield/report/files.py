"""A run's metrics and plots, as the contents of their files."""

import io
import json
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from aeshield.report.charts import BLIND, curve_charts, reject_charts
from aeshield.report.figures import draw_chart, draw_examples, draw_game, draw_headline, draw_outcomes, draw_transfer
from aeshield.report.headline import headline, study_cells, summary
from aeshield.report.tables import CURVE, by_study, mean_retained, paper_scores

Tables = dict[str, pd.DataFrame]


def metric_files(tables: Tables) -> dict[str, bytes]:
    rates = by_study(tables)
    derived = {
        "studies": study_cells(rates).drop(columns=["headline", "summary"]),
        "headline": headline(rates),
        "retained": mean_retained(rates[rates.shows_retained]),
        "scores": paper_scores(rates[rates.shows_score]),
    }
    files = {f"{name}.csv": _csv(table) for name, table in (tables | derived).items() if name != "examples"}
    return files | {"summary.json": json.dumps(summary(rates), indent=2, allow_nan=False).encode() + b"\n"}


def plot_files(tables: Tables) -> dict[str, bytes]:
    """Give each chart as a table, in `curves/` if `dvc plots` is to draw it, and everything as a picture."""
    files = {f"curves/{name}.csv": _csv(chart.points) for name, chart in curve_charts(by_study(tables), tables).items()}
    files |= {f"{name}.csv": _csv(chart.points) for name, chart in reject_charts(tables).items()}
    for name, figure in draw_figures(tables):
        figure.savefig(png := io.BytesIO(), format="png", dpi=110)
        files[f"{name}.png"] = png.getvalue()
    return files


def draw_figures(tables: Tables) -> Iterator[tuple[str, Figure]]:
    """Draw everything that has data, under its file's name."""
    rates = by_study(tables)
    if len(shown := headline(rates)):
        yield "headline", draw_headline(shown)
    for name, chart in (curve_charts(rates, tables) | reject_charts(tables)).items():
        yield name, draw_chart(chart)
    shown = rates[rates.headline & rates.attacker.isin(["blind", "informed"])]
    if len(shown := shown[shown.groupby(["classifier", "defense"]).rejected.transform("max") > 0]):
        yield "outcomes", draw_outcomes(shown.drop_duplicates([*CURVE, "seed", "eps"]))
    if len(tables["game"]):
        yield "game", draw_game(tables["game"])
    yield from _draw_blind_attacks(tables)


def _draw_blind_attacks(tables: Tables) -> Iterator[tuple[str, Figure]]:
    curves, examples = tables["curves"].query("headline"), tables["examples"].query("seed == seed.min()")
    for study, sent in curves.query("attacker == 'transfer' and defense == 'none'").groupby("study", sort=False):
        if sent.source.nunique() > 1:
            yield (
                f"{study}_transfer",
                draw_transfer(tables["transfer"].merge(sent[["dataset", "classifier", "source", "attack", "norm"]])),
            )
        if sent.source.nunique() > 1 and len(shown := examples.merge(sent[CURVE]).query("view != 'attacked'")):
            shown = shown.assign(label=shown.classifier.where(shown["view"] != "clean", "clean"))
            title = f"What each model's own gradient adds to an image, at ε = {shown.eps.max():g}"
            yield f"{study}_perturbations", draw_examples(shown.drop_duplicates(["dataset", "label"]), title)
    blind = curves.query("attacker == 'blind'").drop_duplicates(["dataset", "classifier", "defense"])
    for classifier, shown in examples.merge(blind[CURVE]).query("view != 'perturbation'").groupby("classifier"):
        title = f"{classifier} under {shown.attack.iloc[0]} at {shown.eps.max():g}, and reconstructions:\n{BLIND}"
        shown = shown.assign(label=shown.defense.where(shown["view"] == "purified", shown["view"]))
        yield f"examples_{classifier}", draw_examples(shown, title)


def _csv(table: pd.DataFrame) -> bytes:
    """Budgets and noise levels are keys, and keep every digit."""
    rounded = table.round({column: 4 for column in table.columns if column not in ("eps", "at", "x", "level")})
    return rounded.to_csv(index=False, float_format="%.10g", lineterminator="\n").encode()
