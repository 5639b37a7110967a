import pandas as pd
import pytest
from scipy.stats import binomtest

from aeshield.report.headline import study_cells, study_tables
from aeshield.report.tables import (
    COUNTS,
    KEY,
    as_one_study,
    by_study,
    mean_retained,
    paper_scores,
    percentages,
    with_intervals,
)


def rates(*rows):
    shared = {"dataset": "d", "threat": "semi_white", "source": "s", "attack": "fgsm", "norm": "linf"}
    columns = ["seed", "classifier", "defense", "eps", *COUNTS]
    return percentages(pd.DataFrame(rows, columns=columns).assign(**shared)[[*KEY, *COUNTS]])


def test_retained_accuracy_is_over_what_each_seeds_target_got_right():
    table = rates(
        (0, "mlp", "none", 0, 80, 0, 20, 0),
        (0, "mlp", "pca", 0, 1, 0, 99, 0),
        (0, "mlp", "pca", 0.1, 88, 0, 12, 0),
        (0, "mlp", "pca", 0.2, 40, 0, 60, 0),
        (1, "mlp", "none", 0, 50, 0, 50, 0),
        (1, "mlp", "pca", 0.1, 30, 0, 70, 0),
        (1, "mlp", "pca", 0.2, 30, 0, 70, 0),
    )
    (row,) = mean_retained(table).itertuples()
    assert (row.mean_retained, row.sd) == pytest.approx((70, 200**0.5))


def test_the_published_counts_give_the_published_score_and_an_honest_accuracy():
    table = rates((0, "vqc100", "qae_plus", 0.3, 494, 1252, 503, 5751))
    (row,) = paper_scores(table).itertuples()
    assert (row.score, row.accuracy) == pytest.approx((78.06, 6.175), abs=0.005)
    (row,) = with_intervals(table, ["defense"], "accuracy").itertuples()
    assert (row.low / 100, row.high / 100) == pytest.approx(binomtest(494, 8000).proportion_ci(method="wilson"))


def test_a_studys_table_has_mean_and_deviation_under_the_most_harmful_source():
    rows = [
        ("d", seed, "net", "blur", "black_box", source, "pgd", "linf", eps, right, 0, 100 - right, 0)
        for source, rights in {"mild": (80, 84), "harsh": (50, 60)}.items()
        for seed, attacked in enumerate(rights)
        for eps, right in [(0, 90), (0.1, attacked)]
    ]
    results = pd.DataFrame(rows, columns=[*KEY, *COUNTS])
    (table,) = study_tables(study_cells(by_study({"results": results, "curves": as_one_study(results)}))).values()
    assert table.to_numpy().tolist() == [["d", "net", "blur", "90.0 ± 0.0", "55.0 ± 7.1"]]
