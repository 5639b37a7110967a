"""Set the proofs in L∞ beside attacks, and time them.

`circuits` is for the default run. Goal: within 1 point of the strong suite, at no more than 100 ms an image for
`vqc100` and 20 ms for `qae_hidden`. `autoattack` is for `make repro PRESET=proved`, and needs the peers of
benchmarks/requirements.txt. Goal: standard AutoAttack breaks no image that is proved.
"""

import stages  # noqa: F401  # isort: skip  # sets the process up as the pipeline does

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from torch import nn

import aeshield
from aeshield.datasets.store import Split
from aeshield.evaluation import score

MOST_MS = {"vqc100": 100, "qae_hidden": 20}


def opened(run: Path, dataset: str, name: str, count: int) -> tuple[nn.Module, Split]:
    model = aeshield.load(run / f"data/models/{dataset}/0/{name}.safetensors")
    test = aeshield.load_dataset(run / f"data/datasets/{dataset}.safetensors").test
    return model, test[:count].resized(model.image_shape)


def circuits(run: Path, count: int) -> Iterator[bool]:
    print("| dataset | model | eps | attacked % | proved % | ms an image |\n" + "|---" * 6 + "|")
    for dataset in ("mnist", "fashion_mnist"):
        for name, most in MOST_MS.items():
            model, test = opened(run, dataset, name, count)
            for outcome in aeshield.evaluate(model, test, eps=[0.05, 0.1]):
                started = time.perf_counter()
                (proved,) = aeshield.certify(model, test, eps=outcome.eps).proved
                ms, share = 1000 * (time.perf_counter() - started) / len(test), proved.double().mean()
                figures = f"{100 * outcome.accuracy:.1f} | {100 * share:.1f} | {ms:.0f}"
                print(f"| {dataset} | `{name}` | {outcome.eps} | {figures} |", flush=True)
                yield ms <= most and outcome.accuracy - share <= 0.01 and outcome.correct[proved].all()


def autoattack(run: Path, count: int) -> Iterator[bool]:
    from pyautoattack import AutoAttack

    print("| dataset | model | eps | proved images attacked | broken |\n" + "|---" * 5 + "|")
    rows = pd.read_csv(run / "metrics/proofs.csv").query("eps > 0 and proved > 0 and seed == 0 and defense == 'none'")
    for row in rows.itertuples():
        model, test = opened(run, row.dataset, row.classifier, count)
        (proved,) = aeshield.certify(model, test, eps=row.eps, radii=False).proved
        images, labels = test.images[proved], test.labels[proved]
        peer = AutoAttack(model, norm="Linf", eps=row.eps, version="standard", seed=0)
        broken = score(model, peer.run_standard_evaluation(images, labels, batch_size=250)[0], labels).wrong_accepted
        print(f"| {row.dataset} | `{row.classifier}` | {row.eps} | {len(labels)} | {broken} |", flush=True)
        yield not broken


def main() -> None:
    checks = {"circuits": (circuits, Path(), 500), "autoattack": (autoattack, Path("runs/proved"), 100)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--run", type=Path, help="the folder of a finished run")
    parser.add_argument("--images", type=int)
    options = parser.parse_args()
    check, run, count = checks[options.check]
    raise SystemExit(not all(list(check(options.run or run, options.images or count))))


if __name__ == "__main__":
    main()
