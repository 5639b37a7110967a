"""From a job to the goal of an attack on it."""

from functools import partial

import torch
from torch import Tensor

from aeshield.core.verdict import Predictor, Verdict, as_verdict
from aeshield.evaluation.goals import Goal
from aeshield.intake.data import Array
from aeshield.intake.job import Job

DEFAULT_DRAWS = 10

_PROBED_IMAGES = 2
_THROUGH_NUMPY = "Can't call numpy() on Tensor that requires grad"


def aim(job: Job, *, targets: Array | None = None, draws: int | None = None) -> Goal:
    """Return the goal of fooling a job's model. By default a random one is averaged over some `draws`."""
    if draws is not None and draws < 1:
        raise ValueError(f"draws must be 1 or more, got {draws}.")
    labels, targets = job.labels, None if targets is None else job.targets(targets)
    with job.running("probe"):
        model = partial(_detached, job.model) if _goes_through_numpy(job.model, job.images) else job.model
    return Goal(model, labels, targets, draws=draws or (DEFAULT_DRAWS if job.is_random else 1))


def _goes_through_numpy(model: Predictor, images: Tensor) -> bool:
    """That is the one error which only says that there is no gradient. Any other shows when an attack needs one."""
    try:
        with torch.enable_grad():
            as_verdict(model(images[:_PROBED_IMAGES].clone().requires_grad_()))
    except Exception as error:  # a caller's code may raise anything
        return _THROUGH_NUMPY in f"{error} {error.__cause__}"
    return False


@torch.no_grad()
def _detached(model: Predictor, images: Tensor) -> Tensor | Verdict:
    return model(images.detach())
