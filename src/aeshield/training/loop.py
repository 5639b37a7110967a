"""Train any model on its own `loss`, repeatably."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from aeshield.core.model import Model
from aeshield.core.seeds import seeded
from aeshield.training.progress import History, Progress


def fit(
    model: Model,
    inputs: Tensor,
    targets: Tensor,
    *,
    epochs: int,
    batch_size: int = 256,
    lr: float = 1e-3,
    seed: int | str = 0,
    resume: Path | None = None,
    name: str = "training",
) -> History:
    """Train `model` in place with Adam. `targets` are labels for a classifier, and images for an autoencoder.

    With `resume`, each epoch is saved to that file, and a run that finds the file continues from it, to
    the same bytes as an unbroken run. The caller must name the file after all that the result depends on.
    """
    if len(inputs) != len(targets) or len(inputs) == 0:
        raise ValueError(f"Training needs one target for each input, got {len(inputs)} and {len(targets)} targets.")
    model.prepare(inputs)
    if epochs == 0:
        return History()
    progress = Progress(model.train())
    if resume:
        progress.resume(resume)
    history, n_batches = progress.history, math.ceil(len(inputs) / batch_size)
    done = len(history.losses)
    with tqdm(desc=name, total=epochs * n_batches, initial=done * n_batches, unit="step", mininterval=1) as bar:
        for epoch in range(done, epochs):
            start, total = time.perf_counter(), 0.0
            with seeded(seed, "epoch", epoch):
                for rows in torch.randperm(len(inputs)).split(batch_size):
                    loss = model.loss(inputs.index_select(0, rows), targets.index_select(0, rows))
                    total += loss.item() * len(rows)
                    if not math.isfinite(total):
                        raise FloatingPointError(
                            f"The loss of {name} became {total} in epoch {epoch + 1}. Lower lr={lr}."
                        )
                    progress.descend(loss, lr)
                    bar.update()
            if not all(weight.isfinite().all() for weight in progress.weights):
                raise FloatingPointError(f"The weights of {name} overflowed in epoch {epoch + 1}. Lower lr={lr}.")
            history.losses.append(total / len(inputs))
            history.seconds += time.perf_counter() - start
            bar.set_postfix(epoch=f"{epoch + 1}/{epochs}", loss=history.losses[-1], refresh=False)
            if resume:
                progress.write(resume)
    model.eval()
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
    """`fit` from several random starts, and keep the model whose loss on the training set is lowest.

    `resume` is a folder here, and the history's seconds are those of all starts.
    """
    runs = []
    for start in range(starts):
        with seeded(seed, "weights", start):
            model = make_model()
        file = resume / f"{start}.safetensors" if resume else None
        label = name if starts == 1 else f"{name}, start {start + 1}/{starts}"
        runs.append((model, fit(model, inputs, targets, seed=f"{seed}/{start}", resume=file, name=label, **settings)))
    model, history = runs[0] if starts == 1 else min(runs, key=lambda run: _total_loss(run[0], inputs, targets))
    return model, History(history.losses, sum(history.seconds for _, history in runs))


@torch.no_grad()
def _total_loss(model: Model, inputs: Tensor, targets: Tensor) -> float:
    batches = zip(inputs.split(1000), targets.split(1000), strict=True)
    return sum(model.loss(batch, wanted).item() * len(batch) for batch, wanted in batches)
