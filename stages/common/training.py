"""Train a recipe so that a killed stage resumes, but only under the same parameters, inputs and code."""

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from aeshield.core.model import Model
from aeshield.params import Recipe, Training
from aeshield.studies.building import make_model
from aeshield.training import fit_best
from aeshield.training.examples import WATCHED_IMAGES, batch_sizes
from stages.common import paths
from stages.common.run import Run


def train(run: Run, name: str, recipe: Recipe, inputs: Tensor, targets: Tensor) -> Model:
    """Build the recipe's model for these inputs, and train it."""
    _, channels, height, width = inputs.shape
    n_classes = None if targets.is_floating_point() else len(run.classes)
    make = partial(make_model, recipe, (channels, height, width), n_classes, version=run.version(recipe))
    return train_from(make, run, name, recipe.train, inputs, targets)


def train_from(
    make: Callable[[], Model],
    run: Run,
    name: str,
    training: Training | None,
    inputs: Tensor,
    targets: Tensor,
    *,
    logs: bool = True,
) -> Model:
    """Train what `make` gives, and keep its losses and time in a file of their own."""
    settings: dict[str, Any] = training.model_dump() if training else {"epochs": 0}
    if training and training.epochs:
        steps = len(batch_sizes(len(inputs), training.batch_size))
        settings["epochs"] = max(training.epochs, math.ceil(run.params.min_steps / steps))
    if settings.get("adversary") is not None:
        from aeshield.evaluation.adversary import Adversary  # other training does not depend on the attacks

        _, channels, height, width = inputs.shape
        watched = run.split("validation", (channels, height, width))[:WATCHED_IMAGES]
        settings |= {"adversary": Adversary(**settings["adversary"]), "validation": (watched.images, watched.labels)}
    folder = paths.RESUME / run.dataset / str(run.seed) / name
    resume = folder / _fingerprint(run)
    model, history = fit_best(make, inputs, targets, seed=f"{run.seed}/{name}", resume=resume, name=name, **settings)
    if logs:
        log = paths.history(run.dataset, run.seed, name)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(json.dumps(asdict(history)))
    run.scratch.append(folder)
    return model


def _fingerprint(run: Run) -> str:
    digest = hashlib.sha256(f"{torch.__version__} {run.device} {run.versions} {run.params.model_dump_json()}".encode())
    code = [*Path("src").rglob("*.py"), *Path("stages").rglob("*.py")]
    for file in [*sorted(code), *sorted(set(run.inputs))]:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:20]
