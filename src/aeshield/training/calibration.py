"""Give any classifier or defense a reject option."""

from aeshield.attacks.inputs import Array, as_images, frozen
from aeshield.core.verdict import Predictor
from aeshield.defenses.reject import Reject, measure, threshold_for_rate
from aeshield.evaluation import adapt


def calibrate(model: Predictor, images: Array, *, coverage: float = 0.95) -> Reject:
    """Return the model with the strictest threshold on its confidence that answers `coverage` of these clean images.

    Use images that it was not trained on, and score it on others.
    """
    if not 0 < coverage <= 1:
        raise ValueError(f"coverage is the share of clean images to answer, above 0 and at most 1, got {coverage}.")
    if not len(images):
        raise ValueError("Calibration needs some clean images, got none.")
    images = as_images(images)
    model = model.defense if isinstance(model, Reject) else model
    with frozen(model):
        seen = adapt(model, images)
        rejecting = Reject(defense=seen, threshold=threshold_for_rate(measure(seen, images), 1 - coverage))
    # `Reject` inherits these from a model of ours, but not through an adapter.
    rejecting.classes, rejecting.preprocessing = (getattr(model, name, None) for name in ("classes", "preprocessing"))
    return rejecting
