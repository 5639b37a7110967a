"""Train any model, repeatably."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from aeshield.core.model import Model
from aeshield.core.seeds import seeded
from aeshield.core.verdict import judge
from aeshield.training.examples import as_examples, batch_sizes
from aeshield.training.jitter import jittered
from aeshield.training.objective import Objective, Penalties
from aeshield.training.progress import History, Progress
from aeshield.training.schedules import SCHEDULES

if TYPE_CHECKING:
    from aeshield.training.adversary import Adversary

WATCHED_IMAGES = 2000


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
    jitter: float = 0.0,
    adversary: "Adversary | None" = None,
    penalties: Penalties | None = None,
    validation: tuple[Any, Any] | None = None,
    seed: int | str = 0,
    resume: Path | None = None,
    name: str = "training",
) -> History:
    """Train `model` in place with AdamW, and leave it in evaluation mode.

    Args:
        targets: labels for a classifier; images for an autoencoder, by default its inputs.
        schedule: `constant`; `cosine`, from `lr` to 0; or `one_cycle`, which first rises to `lr`.
        jitter: how far a classifier's images are moved and warped at random; 0.05 is about a pixel in 40.
        adversary: for adversarial training of a classifier.
        penalties: extra loss terms with their weights, such as `{"fidelity": 0.5}`.
        validation: a classifier's (images, labels). The epoch with the best accuracy on them, under attack if there
            is an adversary, is kept. An adversary without them watches the first 2,000 training images.
        resume: a file that each epoch is saved to. A run that finds it continues to the same bytes as an unbroken
            one. The caller must name it after all that the result depends on.
    """
    inputs, targets = as_examples(inputs, inputs if targets is None else targets)
    if schedule not in SCHEDULES:
        raise ValueError(f"schedule must be one of {', '.join(SCHEDULES)}, got {schedule!r}.")
    if (adversary or validation or jitter) and targets.is_floating_point():
        raise ValueError("adversary, validation and jitter are for classifiers, whose targets are class indices.")
    if validation:
        validation = as_examples(*validation, use="Validation")
    elif adversary:
        validation = inputs[:WATCHED_IMAGES], targets[:WATCHED_IMAGES]
    seen = model if targets.is_floating_point() else _as_classifier(model, inputs)
    objective, accuracy = Objective(seen, adversary, penalties), adversary.accuracy if adversary else _accuracy
    if isinstance(model, Model):
        model.prepare(inputs)
    if epochs == 0:
        model.eval()
        return History()
    progress = Progress(model, weight_decay=weight_decay, keeps_best=bool(validation))
    if resume:
        progress.resume(resume)
    history, sizes = progress.history, batch_sizes(len(inputs), batch_size)
    n_batches = len(sizes)
    first = len(history.losses)
    with tqdm(desc=name, total=epochs * n_batches, initial=first * n_batches, unit="step", mininterval=1) as bar:
        for epoch in range(first, epochs):
            start, total = time.perf_counter(), 0.0
            _wake(model)
            with seeded(seed, "epoch", epoch, device=inputs.device):
                for batch, rows in enumerate(torch.randperm(len(inputs)).to(inputs.device).split(sizes)):
                    done = (epoch + batch / n_batches) / epochs
                    chosen = inputs.index_select(0, rows)
                    chosen = jittered(chosen, jitter) if jitter else chosen
                    loss, gradients = objective(chosen, targets.index_select(0, rows), progress.weights, done)
                    total += loss * len(rows)
                    if not math.isfinite(total):
                        raise FloatingPointError(
                            f"The loss of {name} became {total} in epoch {epoch + 1}. Lower lr={lr}."
                        )
                    progress.descend(gradients, lr * SCHEDULES[schedule](done))
                    bar.update()
                model.eval()
                if not all(weight.isfinite().all() for weight in progress.weights):
                    raise FloatingPointError(f"The weights of {name} overflowed in epoch {epoch + 1}. Lower lr={lr}.")
                if validation:
                    progress.note_accuracy(accuracy(seen, *validation))
            history.losses.append(total / len(inputs))
            history.seconds += time.perf_counter() - start
            watched = {"validation": history.accuracies[-1]} if validation else {}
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


def _as_classifier(model: nn.Module, images: Tensor) -> Any:
    """Return a user's module in a form that maps batches to logits and shares its weights."""
    if isinstance(model, Model):
        return model
    from aeshield.evaluation import adapt  # training our own models does not depend on this code

    return adapt(model, images)


def _wake(model: nn.Module) -> None:
    """Switch to training mode, except in frozen parts, whose BatchNorm statistics must stay as they are."""
    for part in model.train().modules():
        if (weights := list(part.parameters())) and not any(weight.requires_grad for weight in weights):
            part.eval()


def _accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    return (judge(model, images).predictions == labels).double().mean().item()


@torch.no_grad()
def _badness(model: Model, history: History, inputs: Tensor, targets: Tensor) -> float:
    if history.accuracies:
        return -max(history.accuracies)
    batches = zip(inputs.split(1000), targets.split(1000), strict=True)
    return sum(model.loss(batch, wanted).item() * len(batch) for batch, wanted in batches)
