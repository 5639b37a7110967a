"""Plot what `evaluate` returned, with no pipeline."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from aeshield.core.intervals import wilson_interval
from aeshield.core.outcome import Outcome
from aeshield.report.charts import Chart
from aeshield.report.figures import draw_chart
from aeshield.report.text import printable


def plot_curves(
    curves: Mapping[str, Sequence[Outcome]] | Sequence[Outcome], *, title: str = "Accuracy under attack"
) -> Figure:
    """Draw accuracy against eps, with 95% intervals: one line for each name's outcomes, or one for a bare list.

    The figure shows by itself at the end of a notebook's cell. Elsewhere, call its `savefig`.
    """
    named = curves if isinstance(curves, Mapping) else {"model": curves}
    if not named:
        raise ValueError("curves is empty. Pass {name: outcomes}, or the outcomes of one evaluate.")
    points = [point for name, outcomes in named.items() for point in _points(printable(name), outcomes)]
    figure = draw_chart(Chart(pd.DataFrame(points), f"{title} (95% intervals)", "correct and accepted (%)", "ε"))
    figure.axes[0].set_ylim(-2, 102)
    return figure


def _points(name: str, outcomes: Sequence[Outcome]) -> list[dict[str, object]]:
    if not (isinstance(outcomes, Sequence) and outcomes and all(isinstance(each, Outcome) for each in outcomes)):
        raise TypeError(f"The curve {name!r} must be a list of outcomes, as evaluate returns, got {outcomes!r:.60}.")
    points = []
    for outcome in sorted(outcomes, key=lambda outcome: outcome.eps):
        low, high = (100 * end for end in wilson_interval(outcome.correct_accepted, outcome.total))
        points.append(dict(row="", column="", line=name, x=outcome.eps, y=100 * outcome.accuracy, low=low, high=high))
    return points
