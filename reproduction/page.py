"""Lay the comparison out as Markdown, from the tables in `docs/results/`."""

from pathlib import Path

import pandas as pd
from jinja2 import StrictUndefined, Template

from aeshield.report.headline import headline
from aeshield.report.tables import COUNTS, as_one_study, by_study, mean_retained, percentages, with_intervals
from reproduction import claims, comparison

HERE = Path(__file__).parent
RESULTS = HERE.parent / "docs/results"


def render() -> str:
    rates = percentages(pd.read_csv(RESULTS / "paper.csv"))
    confidence = pd.read_csv(RESULTS / "paper_confidence.csv")
    seconds = pd.read_csv(RESULTS / "paper_training_seconds.csv", index_col="model").seconds
    retained, scores = comparison.retained(rates), comparison.scores(rates)
    bottlenecks = comparison.bottlenecks(rates, seconds)
    by_eps = scores[scores.attack != "mixed"]
    errors = by_eps.assign(error=by_eps.difference.abs())
    experiments = pd.read_csv(RESULTS / "experiments.csv")
    tables = {
        "claims1": pd.DataFrame(claims.study1(rates, retained, bottlenecks)),
        "claims2": pd.DataFrame(claims.study2(scores, confidence)),
        "retained": retained,
        "bottlenecks": bottlenecks,
        "errors": errors.pivot_table("error", "dataset", "defense", margins=True, margins_name="both", sort=False)
        .drop(columns="both")
        .reset_index(),
        "mixed": _spread_out(scores[scores.attack == "mixed"], ["dataset", "classifier"], "defense"),
        "outcomes": _outcomes(comparison.outcomes(rates)),
        "confidence": _confidence(confidence),
        "informed": _informed(rates),
        "seeds": _seeds(pd.read_csv(RESULTS / "seeds.csv")),
    }
    for dataset, table in by_eps.groupby("dataset"):
        tables[f"scores_{dataset}"] = _spread_out(table, ["classifier", "attack", "eps"], "defense")
    same_figure = scores.query("attack == 'fgsm'"), retained.query("threat == 'semi_white'")
    published = pd.concat(same_figure).groupby(["defense", "dataset"]).published.mean()
    for defense, table in experiments.groupby("defense"):
        variants = table.pivot_table("percent", "variant", "dataset", sort=False)
        variants.loc["published"] = published[defense]
        tables[f"why_{defense}"] = variants.reset_index()
    template = Template(
        (HERE / "page.md.jinja").read_text(encoding="utf-8"), undefined=StrictUndefined, keep_trailing_newline=True
    )
    return template.render({name: _markdown(table) for name, table in tables.items()})


def _spread_out(table: pd.DataFrame, rows: list[str], columns: str) -> pd.DataFrame:
    cells = [f"{row.ours:.1f} / {row.published:.1f} ({row.difference:+.1f})" for row in table.itertuples()]
    wide = table.assign(cell=cells).pivot(index=rows, columns=columns, values="cell")
    return wide[table[columns].unique()].sort_index(key=lambda level: level.where(level != "none", "")).reset_index()


def _outcomes(table: pd.DataFrame) -> pd.DataFrame:
    def cell(theirs: int, ours: float) -> str:
        return f"{ours:.0f} / {theirs} ({ours - theirs:+.0f})"

    cells = {count.replace("_", " "): list(map(cell, table[count], table[f"{count}_ours"])) for count in COUNTS}
    return table[["dataset", "attack", "eps"]].assign(**cells)


def _confidence(table: pd.DataFrame) -> pd.DataFrame:
    table = table[table.attack.isin(["none", "fgsm_unclipped"])]
    cells = [f"{row.mean_fidelity:.3f} / {row.mean_margin:.3f}" for row in table.itertuples()]
    return _by_eps(table.assign(cell=cells), ["dataset", "classifier"])


def _informed(rates: pd.DataFrame) -> pd.DataFrame:
    system = ["dataset", "classifier", "defense"]
    table = with_intervals(rates.query("threat == 'adaptive' and norm == 'linf'"), [*system, "eps"], "accuracy")
    return _by_eps(table.assign(cell=table["mean"].map("{:.1f}".format)), system)


def _by_eps(table: pd.DataFrame, rows: list[str]) -> pd.DataFrame:
    wide = table.pivot_table("cell", rows, "eps", aggfunc="first", sort=False)
    return wide.rename(columns="ε = {:g}".format).reset_index()


def _seeds(results: pd.DataFrame) -> pd.DataFrame:
    rates = by_study({"results": results, "curves": as_one_study(results)})
    accuracies = headline(rates).rename(columns={"accuracy": "mean"})
    accuracies["figure"] = accuracies.attacker.replace("none", "clean")
    retained = mean_retained(rates[rates.classifier == "mlp"]).rename(columns={"mean_retained": "mean"})
    table = pd.concat([accuracies, retained.assign(figure="retained, " + retained.threat)])
    table["cell"] = [f"{mean:.1f} ± {sd:.1f}" for mean, sd in zip(table["mean"], table.sd, strict=True)]
    rows = ["dataset", "classifier", "defense"]
    return table.pivot_table("cell", rows, "figure", aggfunc="first", sort=False).reset_index()


def _markdown(table: pd.DataFrame) -> str:
    def text(name: str, value: object) -> str:
        if pd.isna(value):
            return ""
        if isinstance(value, float):
            return format(value, {"eps": "g", "difference": "+.1f"}.get(name, ".2f" if "speed" in name else ".1f"))
        return str(value)

    rows = [table.columns, ["---"] * table.shape[1]]
    rows += [list(map(text, table.columns, row)) for row in table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
