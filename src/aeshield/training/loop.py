"""Train any model, repeatably."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from tqdm import tqdm

from aeshield.core.budget import Bounds
from aeshield.core.model import Model
from aeshield.core.seeds import seeded
from aeshield.intake.running import set_mode
from aeshield.training.examples import Course, batch_sizes, course_of, jittered
from aeshield.training.objective import Objective, Opponent, Penalties
from aeshield.training.progress import History, Progress

_RISE = 0.15
_FIRST = 0.04


def fit(
    model: nn.Module,
    inputs: Any,
    targets: Any = None,
    *,
    epochs: int,
    batch_size: int = 256,
    lr: float = 1e-3,
    schedule: str = "constant",
    weight_decay: float = 0.0,
    beta2: float = 0.999,
    jitter: float = 0.0,
    resampling: Literal["bilinear", "nearest"] = "bilinear",
    adversary: Opponent | None = None,
    penalties: Penalties | None = None,
    validation: Any = None,
    bounds: Bounds | None = None,
    seed: int | str = 0,
    resume: Path | None = None,
    name: str = "training",
) -> History:
    """Train `model` in place with AdamW, and leave it in evaluation mode. Return each epoch's loss and accuracy.

    Args:
        inputs: a tensor, an array or a frame; or a loader or a split, which is read once and brings its targets.
        targets: labels for a classifier; images for an autoencoder, by default its inputs.
        schedule: `constant`; `cosine`, from `lr` to 0; or `one_cycle`, which first rises to `lr`, over
            15% of the steps.
        beta2: how slowly Adam forgets the size of past gradients. A lower one suits gradients that shrink fast.
        jitter: how far a classifier's images are moved and warped at random; 0.05 is about a pixel in 40.
        resampling: how jitter finds a moved pixel. `nearest` makes no new greys, which suits a model with thresholds.
        adversary: for adversarial training of a classifier.
        penalties: extra loss terms with their weights, such as `{"fidelity": 0.5}`. The name x calls each part's
            method `x_penalty(inputs)`: a subspace encoder has `fidelity`, and a re-uploading VQC `lipschitz`. A
            function (model, inputs) may stand for the name.
        validation: a classifier's (images, labels). The epoch with the best accuracy on them, under attack if there
            is an adversary, is kept. An adversary without them watches the first 2,000 training images.
        bounds: the inputs' (low, high), which an adversary keeps to. It has its own by default, and those are (0, 1).
        resume: a file that each epoch is saved to. A run that finds it continues to the same bytes as an unbroken
            one. The caller must name it after all that the result depends on.
    """
    if schedule not in SCHEDULES:
        raise ValueError(f"schedule must be one of {', '.join(SCHEDULES)}, got {schedule!r}.")
    if not (epochs >= 0 and batch_size >= 1 and lr >= 0):
        raise ValueError(
            f"epochs and lr must be 0 or more, and batch_size 1 or more; got {epochs}, {lr}, {batch_size}."
        )
    if not 0 <= beta2 < 1:
        raise ValueError(f"beta2 must be at least 0 and under 1, got {beta2}.")
    with torch.inference_mode(False):
        course = course_of(model, inputs, targets, validation, bounds=bounds, adversary=adversary, jitter=jitter)
        course = replace(course, resampling=resampling)
        objective = Objective(course.model, course.adversary, penalties)
        keeps_best = bool(course.validation)
        progress = Progress(model, weight_decay=weight_decay, beta2=beta2, keeps_best=keeps_best) if epochs else None
        if isinstance(model, Model):
            model.prepare(course.inputs)
        if progress is None:
            set_mode(model, training=False)
            return History()
        options: dict[str, Any] = dict(batch_size=batch_size, lr=lr, schedule=schedule, seed=seed, resume=resume)
        return descend(course, objective, progress, epochs=epochs, name=name, **options)


@torch.enable_grad()
def descend(
    course: Course,
    objective: Objective,
    progress: Progress,
    *,
    epochs: int,
    batch_size: int,
    lr: float,
    schedule: str,
    seed: int | str,
    resume: Path | None = None,
    name: str | None = None,
) -> History:
    """The loop itself, on what `fit` has checked. It shows its progress if it has a `name`."""
    model, inputs, targets = progress.model, course.inputs, course.targets
    if resume:
        progress.resume(resume)
    history, sizes = progress.history, batch_sizes(len(inputs), batch_size)
    n_batches, first = len(sizes), len(history.losses)
    steps: dict[str, Any] = dict(total=epochs * n_batches, initial=first * n_batches, unit="step")
    with tqdm(desc=name, disable=name is None, mininterval=1, **steps) as bar:
        for epoch in range(first, epochs):
            start, total = time.perf_counter(), 0.0
            _wake(model)
            with seeded(seed, "epoch", epoch, device=inputs.device, others=course.generators):
                for batch, rows in enumerate(torch.randperm(len(inputs)).to(inputs.device).split(sizes)):
                    done = (epoch + batch / n_batches) / epochs
                    chosen = inputs.index_select(0, rows)
                    chosen = jittered(chosen, course.jitter, course.resampling) if course.jitter else chosen
                    loss, gradients = objective(chosen, targets.index_select(0, rows), progress.weights, done)
                    total += loss * len(rows)
                    if not math.isfinite(total):
                        raise FloatingPointError(
                            f"The loss of {name} became {total} in epoch {epoch + 1}. Lower lr={lr}."
                        )
                    progress.step(gradients, lr * SCHEDULES[schedule](done))
                    bar.update()
                set_mode(model, training=False)
                if not all(weight.isfinite().all() for weight in progress.weights):
                    raise FloatingPointError(f"The weights of {name} overflowed in epoch {epoch + 1}. Lower lr={lr}.")
                if course.validation:
                    progress.note_accuracy(course.accuracy())
            history.losses.append(total / len(inputs))
            history.seconds += time.perf_counter() - start
            watched = {"validation": history.accuracies[-1]} if course.validation else {}
            bar.set_postfix({"epoch": f"{epoch + 1}/{epochs}", "loss": history.losses[-1], **watched}, refresh=False)
            if resume:
                progress.write(resume)
    progress.finish()
    return history


def fit_best(
    make_model: Callable[[], Model],
    inputs: Tensor,
    targets: Tensor,
    *,
    starts: int = 1,
    seed: int | str = 0,
    resume: Path | None = None,
    name: str = "training",
    **settings: Any,
) -> tuple[Model, History]:
    """`fit` from several random starts, and keep the best: on validation if that is watched, else by training loss.

    `resume` is a folder here, and the history's seconds are those of all starts.
    """
    runs = []
    for start in range(starts):
        with seeded(seed, "weights", start):
            model = make_model().to(inputs.device)
        file = resume / f"{start}.safetensors" if resume else None
        label = name if starts == 1 else f"{name}, start {start + 1}/{starts}"
        runs.append((model, fit(model, inputs, targets, seed=f"{seed}/{start}", resume=file, name=label, **settings)))
    model, history = runs[0] if starts == 1 else min(runs, key=lambda run: _badness(run[0], run[1], inputs, targets))
    history.seconds = sum(other.seconds for _, other in runs)
    return model, history


def _wake(model: nn.Module) -> None:
    """Switch to training mode, except in frozen parts, whose BatchNorm statistics must stay as they are."""
    set_mode(model, training=True)
    for part in model.modules():
        if (weights := list(part.parameters())) and not any(weight.requires_grad for weight in weights):
            set_mode(part, training=False)


@torch.no_grad()
def _badness(model: Model, history: History, inputs: Tensor, targets: Tensor) -> float:
    if history.accuracies:
        return -max(history.accuracies)
    batches = zip(inputs.split(1000), targets.split(1000), strict=True)
    return sum(model.loss(batch, wanted).item() * len(batch) for batch, wanted in batches)


def _cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def _one_cycle(done: float) -> float:
    return 1 - (1 - _FIRST) * _cosine(done / _RISE) if done < _RISE else _cosine((done - _RISE) / (1 - _RISE))


SCHEDULES: dict[str, Callable[[float], float]] = {"constant": lambda _: 1, "cosine": _cosine, "one_cycle": _one_cycle}
