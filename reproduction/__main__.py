"""`python -m reproduction runs/paper`: keep that run's tables and figures in `docs/`, and write the page."""

import shutil
import sys
from pathlib import Path

import pandas as pd

from aeshield.pipeline import paths
from aeshield.report.charts import BLIND, Chart
from aeshield.report.figures import draw_chart
from aeshield.report.tables import percentages
from reproduction import comparison
from reproduction.page import RESULTS, render

FIGURES = RESULTS.parent / "figures"


def main(run: Path) -> None:
    shutil.copy(run / paths.METRICS / "results.csv", RESULTS / "paper.csv")
    shutil.copy(run / paths.METRICS / "confidence.csv", RESULTS / "paper_confidence.csv")
    times = pd.read_csv(run / paths.TIMES, names=["dataset", "seed", "what", "seconds"])
    times = times[(times.dataset == "mnist") & times.what.str.startswith("fit/mlp")]
    seconds = times.groupby(times.what.str.removeprefix("fit/").rename("model")).seconds.last()
    seconds.to_csv(RESULTS / "paper_training_seconds.csv")

    FIGURES.mkdir(exist_ok=True)
    for name in ("study1_retained", "sweep_retained", "examples_mlp", "examples_vqc100"):
        shutil.copy(run / paths.PLOTS / f"{name}.png", FIGURES)
    for attack in ("fgsm", "pgd"):
        draw_chart(_scores_chart(attack)).savefig(FIGURES / f"study2_{attack}.png", dpi=100)
    (RESULTS.parent / "reproduction.md").write_text(render(), encoding="utf-8")


def _scores_chart(attack: str) -> Chart:
    scores = comparison.scores(percentages(pd.read_csv(RESULTS / "paper.csv")))
    scores = scores[scores.attack.isin(["none", attack])]
    points = scores.melt(["dataset", "classifier", "defense", "eps"], ["ours", "published"], "whose", "y")
    points = points.assign(row=points.dataset + ", " + points.whose, column=points.classifier, line=points.defense)
    points = points.assign(x=points.eps, low=points.y, high=points.y).sort_values(
        "dataset", ascending=False, kind="stable"
    )
    return Chart(points, f"Study 2 under {attack}_unclipped: {BLIND}", "the paper's score (%)")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
