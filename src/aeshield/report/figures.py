"""Matplotlib figures of curves, counts and rates."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from aeshield.report import drawing
from aeshield.report.charts import EPS, Chart
from aeshield.report.drawing import names_as_text, panels
from aeshield.report.tables import COUNTS, over_seeds, system_names

_ATTACKERS = {
    "none": ("no attack", "#9aa0a6"),
    "blind": ("attacker does not know the defense", "#1f77b4"),
    "informed": ("attacker knows the defense", "#d62728"),
}
_PROVED = "#2ca02c"


@names_as_text
def draw_chart(chart: Chart) -> Figure:
    rows, columns, lines = (list(chart.points[name].unique()) for name in ("row", "column", "line"))
    figure, axes = panels(len(rows), len(columns), chart.title, size=(3.6, 2.8), sharex="col", sharey=True)
    handles = {}
    for (row, column, line), points in chart.points.groupby(["row", "column", "line"], sort=False):
        panel = axes[rows.index(row), columns.index(column)]
        handles[line] = drawing.curve(panel, points, lines.index(line), label=line, hollow=line == "proved")
        panel.set_title("\n".join(filter(None, [row, column])), fontsize=10)
    for panel in axes[-1]:
        panel.set_xlabel(chart.x_label)
    for panel in axes[:, 0]:
        panel.set_ylabel(chart.y_label)
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=min(len(lines), len(columns) + 1), frameon=False
    )
    return figure


@names_as_text
def draw_headline(headline: pd.DataFrame) -> Figure:
    datasets = headline.groupby("dataset", sort=False)
    names = system_names(headline)
    systems = list(names.unique())
    budgets = " or ".join(f"{eps:g}" for eps in headline.eps[headline.eps > 0].unique()) or 0
    title = f"How each defense holds at {EPS} = {budgets}, with 95% intervals"
    title += ".\nA shaded bar is one standard deviation over the seeds" if headline.sd.notna().any() else ""
    figure, axes = panels(1, len(datasets), title, size=(4.6, 0.3 * len(systems) + 0.4), sharey=True)
    for panel, (dataset, table) in zip(axes[0], datasets, strict=True):
        for attacker, rows in table.groupby("attacker", sort=False):
            label, colour = _ATTACKERS[attacker]
            errors = np.abs([rows.accuracy - rows.low, rows.high - rows.accuracy])
            places = names[rows.index].map(systems.index)
            panel.errorbar(rows.accuracy, places, xerr=errors, fmt="o", color=colour, capsize=2, label=label)
            panel.hlines(places, rows.accuracy - rows.sd, rows.accuracy + rows.sd, colour, linewidth=11, alpha=0.25)
        if len(rows := table[table.proved.notna()]):
            places = names[rows.index].map(systems.index)
            panel.barh(places, rows.accuracy - rows.proved, 0.5, rows.proved, color=_PROVED, alpha=0.2)
            panel.plot(rows.proved, places, "|", color=_PROVED, markersize=13, markeredgewidth=2, label="proved")
        panel.set(title=dataset, xlabel="correct and accepted (%)", xlim=(-3, 103), ylim=(len(systems) - 0.5, -0.5))
        panel.set_yticks(range(len(systems)), systems)
        panel.grid(alpha=0.25)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


@names_as_text
def draw_outcomes(rates: pd.DataFrame) -> Figure:
    """Stack the four counts of rows that have an `attacker`."""
    systems, attackers = rates.groupby(["dataset", system_names(rates)], sort=False), sorted(rates.attacker.unique())
    title = "What becomes of each image where a defense rejects"
    figure, axes = panels(len(systems), len(attackers), title, size=(4.4, 2.5), sharey=True)
    for row, ((dataset, system), table) in zip(axes, systems, strict=True):
        for panel, attacker in zip(row, attackers, strict=True):
            if (rows := table[table.attacker == attacker]).empty:
                panel.set_axis_off()
                continue
            drawing.outcomes(panel, rows.groupby("eps")[COUNTS].sum())
            panel.set_xlabel(EPS)
            panel.set_title(f"{dataset} · {system} · {rows.attack.iloc[0]}\n{_ATTACKERS[attacker][0]}", fontsize=10)
    labels = [count.replace("_", " and ") for count in COUNTS]
    figure.legend(
        next(panel.containers for panel in axes.flat if panel.containers),
        labels,
        loc="outside lower center",
        ncols=4,
        frameon=False,
    )
    return figure


@names_as_text
def draw_transfer(transfer: pd.DataFrame) -> Figure:
    budgets = transfer.eps.unique()
    shown = transfer[transfer.eps.isin(budgets[np.linspace(0, len(budgets) - 1, 3).round().astype(int)])]
    means = over_seeds(shown, ["dataset", "eps", "source", "classifier"], "success_rate")
    sizes = transfer.groupby("classifier", sort=False).parameters.first()
    title = "Transfer: right answers (%) that the source's examples spoil in the target"
    figure, axes = panels(
        means.dataset.nunique(), means.eps.nunique(), title, size=(max(3.3, len(sizes)), 2.8), sharey=True
    )
    for panel, ((dataset, eps), table) in zip(axes.flat, means.groupby(["dataset", "eps"], sort=False), strict=True):
        grid = table.pivot(index="source", columns="classifier", values="mean").loc[
            transfer.source.unique(), sizes.index
        ]
        drawing.grid(panel, grid, "Reds")
        panel.set_xticks(range(len(sizes)), [f"{name}\n{size:,}" for name, size in sizes.items()])
        panel.set(title=f"{dataset}, ε = {eps:g}", xlabel="target, and its parameters")
    for panel in axes[:, 0]:
        panel.set_ylabel("source")
    return figure


@names_as_text
def draw_game(game: pd.DataFrame) -> Figure:
    """Draw the first seed's table of every defender against every attacker, with the equilibrium's shares."""
    games = game[game.seed == game.seed.min()].groupby("dataset", sort=False)
    title = f"The game at ε = {game.eps.max():g}: images right (%). Attacker r + 1 knows defender r.\n"
    figure, axes = panels(1, len(games), title + "In brackets, how often to play each at equilibrium", size=(5.2, 3.4))
    for panel, (dataset, table) in zip(axes[0], games, strict=True):
        grid = 100 * table.pivot(index="defender", columns="attacker", values="right") / table.total.max()
        drawing.grid(panel, grid, "Blues")
        for side, set_ticks in (("defender", panel.set_yticks), ("attacker", panel.set_xticks)):
            shares = table.groupby(side)[f"{side}_share"].first()
            set_ticks(shares.index, [f"{turn}\n({share:.0%})" for turn, share in shares.items()])
        panel.set(title=f"{dataset}: {table.value.max():.1f}% at equilibrium", xlabel="attacker", ylabel="defender")
    return figure


@names_as_text
def draw_examples(examples: pd.DataFrame, title: str) -> Figure:
    """Draw a row of images for each `label`, and a block of rows for each dataset.

    A row's `images` are (count, height, width) or (count, height, width, channels).
    """
    datasets, labels = list(examples.dataset.unique()), list(examples.label.unique())
    figure, axes = panels(len(labels), len(datasets), title, size=(5.2, 0.62))
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[], frame_on=False)
    for row in examples.itertuples():
        panel = axes[labels.index(row.label), datasets.index(row.dataset)]
        drawing.images(panel, row.images, signed=row.view == "perturbation")
    for panel, label in zip(axes[:, 0], labels, strict=True):
        panel.set_ylabel(label, rotation=0, ha="right", va="center")
    for panel, dataset in zip(axes[0], datasets, strict=True):
        panel.set_title(dataset, fontsize=10)
    return figure
