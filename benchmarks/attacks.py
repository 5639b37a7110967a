"""Compare the strong suite with standard AutoAttack, and FGSM and PGD with Foolbox's, on the default run's models.

Goal: the suite leaves at most 0.5 points more than AutoAttack does, in at most half its time.
Install the peers as benchmarks/requirements.txt says.
"""

import stages  # noqa: F401  # isort: skip  # sets the process up as the pipeline does, for the peers too

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import foolbox
import torch
from pyautoattack import AutoAttack
from torch import Tensor, nn

import aeshield
from aeshield.attacks import APGD, FGSM, PGD
from aeshield.core.budget import Budget
from aeshield.datasets.store import Split
from aeshield.evaluation import evaluate, generate, score

MODELS = ("mlp", "mlp_dae_hidden", "vqc100", "vqc100_qae")
# AutoAttack's time goes to the images that survive, so aim at the low end of the telling range, 20% to 80%.
AIMED_ACCURACY = 0.27


def choose_eps(model: nn.Module, validation: Split) -> float:
    """Bisect for the eps at which a short attack leaves the aimed accuracy."""
    low, high, attack = 0.0, 0.4, APGD(steps=20, rivals=3)
    for _ in range(8):
        middle = (low + high) / 2
        (outcome,) = evaluate(model, validation.images, validation.labels, [middle], attack=attack)
        low, high = (middle, high) if outcome.accuracy > AIMED_ACCURACY else (low, middle)
    return round((low + high) / 2, 3)


def timed(model: nn.Module, test: Split, attack: Callable[[], Tensor]) -> tuple[float, float]:
    """Return the accuracy that an attack's examples leave, in percent, and its seconds."""
    start = time.perf_counter()
    examples = attack()
    seconds = time.perf_counter() - start
    return 100 * score(model, examples, test.labels).accuracy, seconds


def against_autoattack(model: nn.Module, test: Split, eps: float) -> str:
    images, labels = test.images, test.labels
    peer = AutoAttack(model, norm="Linf", eps=eps, version="standard", seed=0)
    ours, our_time = timed(model, test, lambda: evaluate(model, images, labels, [eps], keep_images=True)[0].images)
    theirs, their_time = timed(model, test, lambda: peer.run_standard_evaluation(images, labels, batch_size=500)[0])
    met = ours <= theirs + 0.5 and our_time <= their_time / 2 and 20 <= theirs <= 80
    return f"{ours:.1f} | {theirs:.1f} | {our_time:.1f} | {their_time:.1f} | {'met' if met else 'missed'}"


def against_foolbox(model: nn.Module, test: Split, eps: float) -> str:
    pairs = (
        (FGSM(), foolbox.attacks.FGSM()),
        (
            PGD(steps=20, step_fraction=0.1, random_start=False),
            foolbox.attacks.LinfPGD(steps=20, rel_stepsize=0.1, random_start=False),
        ),
    )
    cells, wrapped = [], foolbox.PyTorchModel(model, bounds=(0, 1), device="cpu")
    for attack, peer in pairs:
        ours = generate(model, test.images, test.labels, attack=attack, budget=Budget(eps))
        _, theirs, _ = peer(wrapped, test.images, test.labels, epsilons=eps)
        cells += [f"{100 * score(model, examples, test.labels).accuracy:.1f}" for examples in (ours, theirs)]
        cells.append(f"{100 * ((ours - theirs).abs() < 1e-5).double().mean():.2f}")
    return " | ".join(cells)


COMPARISONS = {
    "foolbox": (against_foolbox, ["FGSM %", "Foolbox %", "same pixels %", "PGD %", "Foolbox %", "same pixels %"]),
    "autoattack": (against_autoattack, ["suite %", "AutoAttack %", "suite s", "AutoAttack s", "goal"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="a run's data folder")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--peers", nargs="+", default=list(COMPARISONS), choices=list(COMPARISONS))
    options = parser.parse_args()

    dataset, cases = aeshield.load_dataset(options.data / "datasets/mnist.safetensors"), []
    for name in options.models:
        loaded = aeshield.load(options.data / f"models/mnist/0/{name}.safetensors")
        model = aeshield.Logits(loaded).eval().requires_grad_(False)
        eps = choose_eps(model, dataset.validation[: options.images].resized(loaded.image_shape))
        cases.append((name, model, dataset.test[: options.images].resized(loaded.image_shape), eps))

    print(f"Accuracy left on {options.images} MNIST test images, L∞, {torch.get_num_threads()} threads")
    for peer in options.peers:
        compare, columns = COMPARISONS[peer]
        print(f"\n| model | eps | {' | '.join(columns)} |\n{'|---' * (2 + len(columns))}|")
        for name, model, test, eps in cases:
            print(f"| `{name}` | {eps} | {compare(model, test, eps)} |", flush=True)


if __name__ == "__main__":
    main()
