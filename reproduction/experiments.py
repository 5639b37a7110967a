"""Vary one choice at a time where our figures differ from the published ones.

Run `python -m reproduction.experiments runs/paper` after the paper preset. It scores validation images only, and
writes `docs/results/experiments.csv`.
"""

import stages  # noqa: F401  # isort: skip  # sets the process up as the pipeline does

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import mean

import pandas as pd
from torch import Tensor, nn

from aeshield import QAE, Budget, Defense, Outcome, load, load_dataset
from aeshield.core.model import Model
from aeshield.core.seeds import seeded
from aeshield.core.verdict import Predictor
from aeshield.datasets.store import Dataset, Split
from aeshield.defenses.cae import CAE
from aeshield.defenses.reject import Reject, measure, published_threshold
from aeshield.evaluation import gradient_signs, score
from aeshield.pipeline import paths
from aeshield.pipeline.params.reading import load_params
from aeshield.pipeline.params.whole import Params
from aeshield.pipeline.work.attacking import attackers_labels
from aeshield.pipeline.work.signs import noisy_training_set, step_by_signs
from aeshield.training import fit
from reproduction.page import RESULTS

Loader = Callable[[str], Model]
Variants = Iterator[tuple[str, float]]  # what differs from the preset, and the figure as a fraction


def retrain(params: Params, data: Dataset, model: Loader) -> Variants:
    """The mean retained accuracy of `retrain`, semi-white."""
    recipe, clean, target, ours = params.defenses["retrain"], data.validation, model("mlp"), model("mlp_retrain")
    assert recipe.examples is not None
    assert recipe.train is not None
    budgets = [Budget(eps) for eps in params.attacks["fgsm_fine"].eps]
    before = score(target, clean.images, clean.labels).accuracy

    def retained(defense: Model, signs: Tensor) -> float:
        return mean(outcome.accuracy for outcome in _sweep(defense, clean, signs, budgets)) / before

    yield "as the preset", retained(ours, _signs(ours, clean, "predicted"))
    yield "the attacker has the true labels", retained(ours, _signs(ours, clean, "given"))
    in_float64 = Split(clean.images.double(), clean.labels)
    yield "gradient in float64", retained(ours, _signs(copy.deepcopy(ours).double(), in_float64, "predicted"))
    yield "the original target's gradient", retained(ours, _signs(target, clean, "predicted"))
    inputs = noisy_training_set(
        data.train.images, _signs(target, data.train, recipe.examples.labels), recipe.examples.eps
    )
    for epochs in (5, 20):
        shorter = copy.deepcopy(target).requires_grad_()
        fit(
            shorter,
            inputs,
            data.train.labels.repeat(2),
            epochs=epochs,
            batch_size=recipe.train.batch_size,
            lr=recipe.train.lr,
        )
        yield f"retrained for {epochs} epochs", retained(shorter, _signs(shorter, clean, "predicted"))


def cae(params: Params, data: Dataset, model: Loader) -> Variants:
    """The mean accuracy behind a CAE."""
    ours, attack = model("cae"), _study2_attack(params, data, model)

    def another(last: nn.Module, epochs: int | None = None) -> Model:
        with seeded(0):
            other = CAE(**ours.config)
        other.decoder[-1] = last
        return _trained(other, params, data, epochs)

    fronts = {
        "as the preset": ours,
        "its input clipped to [0, 1]": nn.Sequential(nn.Hardtanh(0, 1), ours),
        "trained for 1 epoch": another(nn.Sigmoid(), epochs=1),
        "no sigmoid at its output": another(nn.Identity()),
    }
    for variant, front in fronts.items():
        yield variant, attack(partial(nn.Sequential, front))


def qae(params: Params, data: Dataset, model: Loader) -> Variants:
    """The mean accuracy behind a QAE, by the local optimum that its training finds."""
    fronts, attack = {"as the preset": model("qae")}, _study2_attack(params, data, model)
    for start in range(1, 4):
        with seeded(start):
            fronts[f"another start, 2 epochs ({start})"] = _trained(QAE(**model("qae").config), params, data, epochs=2)
    for variant, front in fronts.items():
        yield variant, attack(partial(_defended, front))


def qae_plus(params: Params, data: Dataset, model: Loader) -> Variants:
    """The mean score of `qae_plus`, by its threshold."""
    rule, attack = params.defenses["qae_plus"].recipe()["options"], _study2_attack(params, data, model)

    def calibrated(delta: float, vqc: Model) -> Reject:
        defense = _defended(model("qae"), vqc)
        clean, labels = measure(defense, data.validation.resized(vqc.image_shape).images), data.validation.labels
        at = published_threshold(clean, labels, **rule | {"delta": delta})
        return Reject(defense=defense, threshold=at)

    for delta in (rule["delta"], 0.075, 0.1):
        yield "as the preset" if delta == rule["delta"] else f"δ = {delta}", attack(partial(calibrated, delta))


def _study2_attack(params: Params, data: Dataset, model: Loader) -> Callable[[Callable[[Model], Predictor]], float]:
    """Return a function that gives a way to defend a VQC its mean score under unclipped FGSM, over depths and eps."""
    vqcs = [model(name) for name in params.studies["study2"].classifiers]
    clean = data.validation.resized(vqcs[0].image_shape)
    signs = {vqc: gradient_signs(vqc, clean.images, clean.labels) for vqc in vqcs}
    budgets = [Budget(eps, clip=False) for eps in params.attacks["fgsm_unclipped"].eps]

    def mean_score(defend: Callable[[Model], Predictor]) -> float:
        outcomes = [outcome for vqc in vqcs for outcome in _sweep(defend(vqc), clean, signs[vqc], budgets)]
        return mean((outcome.correct_accepted + outcome.wrong_rejected) / outcome.total for outcome in outcomes)

    return mean_score


def _defended(front: Model, vqc: Model) -> Defense:
    return Defense(front=front, classifier=vqc)


def _trained(purifier: Model, params: Params, data: Dataset, epochs: int | None) -> Model:
    training, images = params.defenses[purifier.kind].train, data.train.resized(purifier.image_shape).images
    assert training is not None
    fit(purifier, images, images, epochs=epochs or training.epochs, batch_size=training.batch_size, lr=training.lr)
    return purifier


def _signs(model: Model, clean: Split, labels: str) -> Tensor:
    return gradient_signs(model, clean.images, attackers_labels(model, clean, labels))


def _sweep(model: Predictor, clean: Split, signs: Tensor, budgets: Sequence[Budget]) -> list[Outcome]:
    return [score(model, step_by_signs(clean.images, signs, budget), clean.labels) for budget in budgets]


def _load(run: Path, dataset: str, name: str) -> Model:
    return load(run / paths.model(dataset, 0, name))


def main(run: Path) -> None:
    rows = []
    for dataset, params in load_params(run / paths.PARAMS).items():
        data = load_dataset(run / paths.dataset(dataset))
        for experiment in (retrain, cae, qae, qae_plus):
            for variant, value in experiment(params, data, partial(_load, run, dataset)):
                rows.append((experiment.__name__, dataset, variant, round(100 * value, 2)))
    table = pd.DataFrame(rows, columns=["defense", "dataset", "variant", "percent"])
    table.to_csv(RESULTS / "experiments.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
