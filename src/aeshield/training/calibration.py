"""Give any classifier or defense a reject option."""

from typing import Any

from aeshield.core.budget import UNIT_RANGE, Bounds
from aeshield.core.model import Model
from aeshield.defenses.reject import Reject, measure, threshold_for_rate
from aeshield.intake.data import Array, read_data
from aeshield.intake.job import Job
from aeshield.intake.running import first_weight


def calibrate(model: Any, images: Array, *, coverage: float = 0.95, bounds: Bounds = UNIT_RANGE) -> Reject:
    """Return the model with the strictest threshold on its confidence that answers `coverage` of these clean images.

    Its confidence is half its margin, plus its fidelity if it has one. The result returns a `Verdict`. Use images
    that the model was not trained on, and score it on others.
    """
    if not 0 < coverage <= 1:
        raise ValueError(f"coverage is the share of clean images to answer, above 0 and at most 1, got {coverage}.")
    data = read_data(images, bounds=bounds)
    if not len(data.images):
        raise ValueError("Calibration needs some clean images, got none.")
    model = model.defense if isinstance(model, Reject) else model
    # Behind an adapter, a defense's fidelity would be out of sight.
    if isinstance(model, Model) and (weight := first_weight(model)) is not None:
        data = data._replace(images=data.images.to(weight))
    job = Job.of(model, data)
    with job.running("calibration"):
        clean = measure(job.model, job.images, batch_size=job.batch_size())
    rejecting = Reject(defense=job.model, threshold=threshold_for_rate(clean, 1 - coverage))
    # `Reject` inherits these from a model of ours, but not through an adapter.
    rejecting.classes, rejecting.preprocessing = (getattr(model, name, None) for name in ("classes", "preprocessing"))
    return rejecting
