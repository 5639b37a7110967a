"""Set a reject rule's threshold on the clean validation images."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from aeshield.defenses.reject import Reject, measure, published_threshold
from aeshield.intake.job import admit
from aeshield.pipeline.work.bench import Bench
from aeshield.training.calibration import calibrate


class _ByCoverage(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    coverage: float = 0.95


class _AsPublished(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    percentile: Annotated[float, Field(ge=0, le=100)]
    delta: float
    gamma: float


def reject(bench: Bench, options: dict[str, Any]) -> None:
    model = bench.load("model")
    clean = bench.split("validation", model.image_shape)
    if options.keys() & _AsPublished.model_fields.keys():
        signals = measure(model, clean.images, batch_size=admit(model, clean).batch_size())
        threshold = published_threshold(signals, clean.labels, **dict(_AsPublished(**options)))
        bench.save(Reject(defense=model, threshold=threshold))
    else:
        bench.save(calibrate(model, clean, **dict(_ByCoverage(**options))))
