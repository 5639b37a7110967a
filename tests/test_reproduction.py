import pandas as pd
import pytest

from aeshield.report.tables import COUNTS, percentages
from reproduction import comparison
from reproduction.page import RESULTS, render


def test_the_page_says_what_the_committed_results_do():
    assert render() == (RESULTS.parent / "reproduction.md").read_text(encoding="utf-8")


def test_the_published_counts_in_place_of_ours_differ_by_nothing():
    """The paper's table of outcomes and its table of scores are two views of the same run."""
    results = pd.read_csv(RESULTS / "paper.csv")
    for row in pd.read_csv(comparison.PUBLISHED / "qae_outcomes.csv").itertuples():
        same = results.query("dataset == @row.dataset and classifier == @row.classifier and defense == 'qae_plus'")
        same = same[(same.eps == row.eps) & ((same.attack == f"{row.attack}_unclipped") | (same.eps == 0))]
        results.loc[same.index, COUNTS] = [getattr(row, count) for count in COUNTS]
    scores = comparison.scores(percentages(results))
    replaced = scores.query("classifier == 'vqc100' and defense == 'qae_plus' and attack != 'mixed'")
    assert replaced.difference.tolist() == pytest.approx([0] * 26, abs=0.011)
