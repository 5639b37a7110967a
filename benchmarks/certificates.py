"""Time the exact L2 radii of the default run's VQC, and compare them with what attacks leave.

Goal: 8,000 images in under 30 s, and a certified L2 accuracy within 1 point of the unclipped L2 attack's.
"""

import argparse
import time
from pathlib import Path

import torch

import aeshield
from aeshield.certificates.certificate import certify
from aeshield.datasets.store import read_dataset
from aeshield.evaluation import evaluate, score

BUDGETS = [0.5, 1.0, 1.5]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="a run's data folder")
    parser.add_argument("--model", default="vqc100")
    parser.add_argument("--images", type=int, default=8000, help="how many to certify")
    parser.add_argument("--attacked", type=int, default=1000, help="how many of those to attack")
    options = parser.parse_args()

    model = aeshield.load(options.data / f"models/mnist/0/{options.model}.safetensors")
    test = read_dataset(options.data / "datasets/mnist.safetensors").test[: options.images].resized(model.image_shape)
    start = time.perf_counter()
    certificate = certify(model, test.images, test.labels)
    seconds = time.perf_counter() - start
    print(f"Certified {len(test)} MNIST test images in {seconds:.1f} s on {torch.get_num_threads()} threads")
    excess = (certificate.witness - test.images).flatten(1).norm(dim=1) - certificate.l2
    missed = score(model, certificate.witness, test.labels).correct_accepted
    print(f"Witnesses: {missed} are classified right; they lie at most {excess.max():.1e} beyond the radius")

    sample = test[: options.attacked]
    print(f"\nOn the first {len(sample)}, against the strong suite in L2, unclipped:\n")
    print("| eps | certified % | attacked % | certified and broken |\n|---|---|---|---|")
    for outcome in evaluate(model, sample.images, sample.labels, BUDGETS, norm="l2", clip=False):
        certified = certificate.l2[: len(sample)] > outcome.eps
        shares = f"{100 * certified.double().mean():.1f} | {100 * outcome.accuracy:.1f}"
        print(f"| {outcome.eps} | {shares} | {int((certified & ~outcome.correct).sum())} |", flush=True)


if __name__ == "__main__":
    main()
