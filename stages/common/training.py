"""Train a recipe so that a killed stage resumes, but only under the same parameters, inputs and code."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from aeshield.core.model import Model, build
from aeshield.params import Recipe, Training
from aeshield.training import fit_best
from stages.common import paths
from stages.common.run import Run


def train(run: Run, name: str, recipe: Recipe, inputs: Tensor, targets: Tensor) -> Model:
    """Build the recipe's model for these inputs, and train it."""
    _, channels, height, width = inputs.shape

    def make_model() -> Model:
        return build(recipe.kind, recipe.options, image_shape=(channels, height, width), n_classes=len(run.classes))

    return train_from(make_model, run, name, recipe.train, inputs, targets)


def train_from(
    make_model: Callable[[], Model], run: Run, name: str, training: Training | None, inputs: Tensor, targets: Tensor
) -> Model:
    """Train what `make_model` gives, and keep its losses and time in a file of their own."""
    settings = training.model_dump() if training else {"epochs": 0}
    folder = paths.RESUME / run.dataset / str(run.seed) / name
    resume = folder / _fingerprint(run)
    model, history = fit_best(
        make_model, inputs, targets, seed=f"{run.seed}/{name}", resume=resume, name=name, **settings
    )
    log = paths.history(run.dataset, run.seed, name)
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(json.dumps(asdict(history)))
    run.scratch.append(folder)
    return model


def _fingerprint(run: Run) -> str:
    digest = hashlib.sha256(f"{torch.__version__} {run.params.model_dump_json()}".encode())
    code = [*Path("src").rglob("*.py"), *Path("stages").rglob("*.py")]
    for file in [*sorted(code), *sorted(set(run.inputs))]:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:20]
