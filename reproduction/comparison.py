"""Each published table, joined with ours."""

from pathlib import Path

import pandas as pd

from aeshield.report.tables import COUNTS, mean_retained, paper_scores

PUBLISHED = Path(__file__).parent / "published"


def retained(rates: pd.DataFrame) -> pd.DataFrame:
    """Every defense of study 1, whether or not the paper gives its mean."""
    published = _read("dae_retained").rename(columns={"mean_retained_percent": "published"})
    ours = _study1(rates).rename(columns={"mean_retained": "ours"})
    table = ours[~ours.defense.str.startswith("dae_hidden_k")].merge(published, how="left")
    return _with_difference(table)[["dataset", "threat", "defense", "published", "ours", "difference"]]


def bottlenecks(rates: pd.DataFrame, seconds: pd.Series) -> pd.DataFrame:
    """The sweep. `seconds` are the classifiers' training times on MNIST, by the model's name."""
    table = _read("dae_bottleneck").rename(columns={"mean_retained_percent": "published"})
    defenses = table.k.map(lambda k: {784: "dae_output", 47: "dae_hidden"}.get(k, f"dae_hidden_k{k}"))
    ours = _study1(rates).query("dataset == 'mnist' and threat == 'semi_white'").set_index("defense")
    table["ours"] = defenses.map(ours.mean_retained)
    table["our seconds"] = ("mlp_" + defenses).replace("mlp_dae_output", "mlp").map(seconds)
    table["our speed-up"] = seconds["mlp"] / table["our seconds"]
    table = table.rename(columns={"classifier_training_seconds": "their seconds", "speedup": "their speed-up"})
    times = ["their seconds", "our seconds", "their speed-up", "our speed-up"]
    return _with_difference(table)[["k", "published", "ours", "difference", *times]]


def scores(rates: pd.DataFrame) -> pd.DataFrame:
    """Study 2's accuracy table and its mixed set, with our plain `accuracy` beside each score."""
    published = pd.concat([_read("qae_accuracy"), _read("qae_mixed").assign(attack="mixed")])
    table = published.rename(columns={"score_percent": "published"}).merge(_study2(rates), how="left")
    return _with_difference(table.rename(columns={"score": "ours"}))


def outcomes(rates: pd.DataFrame) -> pd.DataFrame:
    """The four counts of `qae_plus`, as `<count>` for theirs and `<count>_ours`."""
    ours = _study2(rates).query("defense == 'qae_plus'")
    key = ["dataset", "classifier", "attack", "eps"]
    return _read("qae_outcomes").merge(ours[[*key, *COUNTS]], on=key, how="left", suffixes=("", "_ours"))


def _study1(rates: pd.DataFrame) -> pd.DataFrame:
    return mean_retained(rates[rates.classifier == "mlp"])


def _study2(rates: pd.DataFrame) -> pd.DataFrame:
    """Return our rows under the paper's names for its attacks."""
    ours = paper_scores(rates[rates.attack.isin(["fgsm_unclipped", "pgd_unclipped", "mixed"])])
    ours["attack"] = ours.attack.str.removesuffix("_unclipped").where(ours.eps != 0, "none")
    return ours.drop_duplicates(["dataset", "classifier", "defense", "attack", "eps"])


def _with_difference(table: pd.DataFrame) -> pd.DataFrame:
    if table.ours.isna().any():
        raise ValueError(f"The run lacks these published rows:\n{table[table.ours.isna()]}")
    return table.assign(difference=table.ours - table.published)


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(PUBLISHED / f"{name}.csv")
