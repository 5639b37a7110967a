"""Copy the models that the wheel carries from finished runs to `pretrained/`, and write their table."""

import shutil
from pathlib import Path

import pandas as pd

from aeshield.report.tables import percentages, read_tables

TARGET = Path("pretrained")
BOTH = ("mnist", "fashion_mnist")
PAPERS = [("mlp", "none"), ("mlp", "dae_hidden"), ("vqc100", "none"), ("vqc100", "cae"), ("vqc100", "qae_plus")]
# Each run's folder and parameters, and its systems as (dataset, classifier, defense, eps).
RUNS = {
    (Path(), "params.yaml"): [(dataset, *pair, 0.1) for dataset in BOTH for pair in [*PAPERS, ("qae_hidden", "none")]],
    (Path("runs/proved"), "presets/proved.yaml"): [
        ("mnist", "proved_qae", "none", 0.3),
        ("mnist", "proved_cnn", "none", 0.3),
        ("mnist", "proved_cnn_tenth", "none", 0.1),
        ("fashion_mnist", "proved_cnn", "none", 0.1),
    ],
}


def main() -> None:
    rows = []
    for (run, recipes), systems in RUNS.items():
        tables = read_tables(run / "metrics")
        informed = percentages(tables["results"]).query("seed == 0 and threat == 'adaptive' and norm == 'linf'")
        key = ["dataset", "classifier", "defense", "eps"]
        left, proofs = informed.set_index(key), tables["proofs"].query("seed == 0").set_index(key)
        for dataset, classifier, defense, eps in systems:
            system, stem = (dataset, classifier, defense), classifier + f"_{defense}" * (defense != "none")
            (TARGET / dataset).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(
                run / f"data/models/{dataset}/0/{stem}.safetensors", TARGET / dataset / f"{stem}.safetensors"
            )
            clean, attacked = left.loc[*system, 0], left.loc[*system, eps]
            proved = 100 * proofs.proved.get((*system, eps), float("nan")) / attacked.total
            recipe = f"{recipes}: classifiers.{classifier}" + f", defenses.{defense}" * (defense != "none")
            figures = dict(images=attacked.total, clean=clean.accuracy, attacked=attacked.accuracy, proved=proved)
            rows.append(dict(name=f"{dataset}/{stem}", eps=eps, **figures, recipe=recipe))
    pd.DataFrame(rows).round(2).to_csv(TARGET / "models.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main()
