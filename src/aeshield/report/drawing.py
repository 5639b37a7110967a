"""What goes on one pair of axes. The report's figures and the plots for a notebook are both made of these."""

import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_COLOURS = colormaps["tab10"]
_DASHES = ["-", "--", ":", "-."]
_OUTCOME_COLOURS = ["#2a9d8f", "#a8dadc", "#d62728", "#f4c27a"]

names_as_text = rc_context({"text.parse_math": False})  # or a name with two dollar signs would be a formula


class InlineFigure(Figure):
    """A notebook shows a plain figure only once pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def panels(n_rows: int, n_columns: int, title: str, *, size: tuple[float, float], **options: Any) -> tuple[Figure, Any]:
    """Return a figure and its (rows, columns) axes, each about `size` inches."""
    figure = InlineFigure(figsize=(max(size[0] * n_columns + 1, 7), size[1] * n_rows + 1.2), layout="constrained")
    if title:
        figure.suptitle(title)
    axes = figure.subplots(n_rows, n_columns, squeeze=False, **options)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def curve(panel: Axes, points: pd.DataFrame, number: int, *, label: str, hollow: bool = False) -> Line2D:
    """Draw `y` against `x` in the style of that `number`, with a band from `low` to `high` if there is one."""
    colour, dash = _COLOURS(number % 10), _DASHES[number // 10 % len(_DASHES)]
    marker = "." if len(points) < 15 else ""
    (line,) = panel.plot(points.x, points.y, color=colour, marker=marker, linestyle=dash, label=label)
    if hollow:  # for a proof, which often lies right on the line of the attack
        line.set(linestyle="--", marker="o", markersize=9, markerfacecolor="none")
    if "low" in points:
        panel.fill_between(points.x, points.low, points.high, color=colour, alpha=0.15, linewidth=0)
    panel.grid(alpha=0.25)
    return line


def outcomes(panel: Axes, counts: pd.DataFrame) -> None:
    """Stack the four counts, which are the columns, for each eps in the index."""
    shares = 100 * counts.div(counts.sum(axis=1), axis=0)
    budgets, below = shares.index.map("{:g}".format), shares.cumsum(axis=1) - shares
    for name, colour in zip(shares, _OUTCOME_COLOURS, strict=True):
        panel.bar(budgets, shares[name], bottom=below[name], color=colour, label=name.replace("_", " and "))
    panel.set(ylabel="images (%)", ylim=(0, 100))


def grid(panel: Axes, percents: pd.DataFrame, colours: str) -> None:
    panel.imshow(percents, cmap=colours, vmin=0, vmax=100, aspect="auto")
    panel.set_xticks(range(percents.shape[1]), percents.columns)
    panel.set_yticks(range(percents.shape[0]), percents.index)
    for (row, column), rate in np.ndenumerate(percents):
        text = "" if np.isnan(rate) else f"{rate:.0f}"
        panel.text(column, row, text, ha="center", va="center", color="white" if rate > 60 else "black")


def images(panel: Axes, pictures: Any, *, signed: bool = False) -> None:
    """Draw pictures (count, height, width) or (count, height, width, channels) side by side.

    Any number of channels but 3 is averaged. `signed` ones are changes, and are stretched around 0.
    """
    planes = np.array(pictures, dtype=float)
    planes = planes.reshape(*planes.shape[:3], -1)
    strip = np.hstack(list(planes if planes.shape[3] == 3 else planes.mean(axis=3, keepdims=True)))
    strip = 0.5 + strip / np.abs(strip).max().clip(1e-6) / 2 if signed else strip.clip(0, 1)
    panel.imshow(strip, cmap="RdBu_r" if signed else "gray", vmin=0, vmax=1)
