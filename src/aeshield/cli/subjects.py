"""Open the model and the data that a command names."""

import csv
import hashlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from aeshield.cli.errors import warn
from aeshield.cli.options import DataChoice, ModelChoice, keywords, numbers
from aeshield.core import pretrained
from aeshield.core.budget import as_scale
from aeshield.core.checkpoint import load
from aeshield.core.model import Shape
from aeshield.core.own import resolve
from aeshield.core.seeds import seeded
from aeshield.core.verdict import Verdict
from aeshield.datasets.load import load_dataset, load_for_model
from aeshield.datasets.store import Split
from aeshield.intake.job import admit


@dataclass(frozen=True)
class Subject:
    """A model, and what is known of its inputs and answers. `origin` says which it is, with no path in it."""

    name: str
    model: Any
    image_shape: Shape | None
    classes: Sequence[str] | None
    preprocessing: Mapping[str, Any] | None
    origin: dict[str, Any]

    def judge(self, images: Tensor) -> Verdict:
        job = admit(self.model, images, bounds=None)
        with job.running("shell"):
            return job.judge(job.images)

    def scale(self, shares: Mapping[str, float] | None) -> Any:
        return as_scale(shares, (self.preprocessing or {}).get("features"))

    def class_names(self, count: int) -> Sequence[str]:
        """Name `count` logits. A model that has no names answers with their numbers."""
        if self.classes and len(self.classes) != count:
            raise ValueError(
                f"{self.name} has {count} logits, but there are {len(self.classes)} classes. "
                "Name the class of each logit, in order, with --classes."
            )
        return self.classes or [str(index) for index in range(count)]


def open_model(choice: ModelChoice) -> Subject:
    path = Path(choice.name)
    path = path if path.is_file() else pretrained.find(choice.name) or path
    if path.is_file() and path.suffix != ".py":
        model, name, origin = load(path, own=choice.own), path.stem, _fingerprint(path)
        if choice.weights or choice.options or (choice.shape and hasattr(model, "image_shape")):
            raise ValueError(f"{path} is a saved model, so it takes no --weights, --model-option or --shape.")
    elif path.suffix != ".safetensors" and choice.name.rpartition(":")[2].isidentifier() and ":" in choice.name:
        options = keywords(choice.options, "--model-option")
        model, name = _own_model(choice, options), choice.weights.stem if choice.weights else path.name
        origin = {"target": path.name, "options": options} | (_fingerprint(choice.weights) if choice.weights else {})
    else:
        raise ValueError(
            f"MODEL must be a saved .safetensors file, module:name, file.py:name or a pretrained model, and {path} is "
            f"none. The pretrained ones are {', '.join(pretrained.names())}."
        )
    shape = _shape(choice.shape) if choice.shape else getattr(model, "image_shape", None)
    classes = _classes(choice.classes) if choice.classes else getattr(model, "classes", None)
    names = None if classes is None else [str(name) for name in classes]
    return Subject(name, model, shape, names, getattr(model, "preprocessing", None), origin)


def open_data(choice: DataChoice, subject: Subject) -> tuple[Subject, Split]:
    """Return the test images, read as the model's own were. A model with no class names gets the data's."""
    bounds = numbers(choice.bounds, float, 2, "--bounds takes low,high") if choice.bounds else None
    options: dict[str, Any] = dict(
        label=choice.label,
        bounds=bounds,
        encoding=choice.encoding,
        test_fraction=choice.test_fraction,
        split_seed=choice.split_seed,
    )
    if subject.image_shape:
        dataset = load_for_model(choice.path, subject.image_shape, subject.preprocessing, subject.classes, **options)
    else:
        dataset = load_dataset(choice.path, **options)
        if subject.classes:
            shape, preprocessing = dataset.test.image_shape, dataset.preprocessing
            dataset = load_for_model(choice.path, shape, preprocessing, subject.classes, **options)
    subject, test = (
        replace(subject, classes=dataset.classes, preprocessing=dataset.preprocessing),
        dataset.test[: choice.n_images],
    )
    subject.class_names(subject.judge(test.images[:8]).logits.shape[1])
    if not len(dataset.train):
        warn(f"All of {choice.path} counts as test data. If the model was trained on it, give --test-fraction.")
    return subject, test


def _own_model(choice: ModelChoice, options: Mapping[str, Any]) -> Any:
    with seeded("own model"):
        model = resolve(choice.name)
        is_built = bool(options) or _builds_a_model(model)
        model = model(**options) if is_built else model
    if choice.weights:
        _load_weights(model, choice.weights)
    elif is_built and isinstance(model, nn.Module) and list(model.parameters()):
        warn(f"There are no --weights, so {choice.name} has those that building it gave it.")
    return model


def _builds_a_model(target: Any) -> bool:
    """A class does, and so does a function that has no place for images."""
    if not inspect.isfunction(target):
        return inspect.isclass(target)
    parameters = inspect.signature(target).parameters.values()
    return all(
        each.default is not each.empty or each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) for each in parameters
    )


def _load_weights(model: Any, path: Path) -> None:
    if not isinstance(model, nn.Module):
        raise ValueError(f"--weights needs a torch.nn.Module, got {type(model).__name__}.")
    try:
        safetensors.torch.load_model(model, path)
    except SafetensorError:
        raise ValueError(
            f"{path} is no safetensors file. A pickle can run code, so convert it: "
            "safetensors.torch.save_model(model, 'weights.safetensors')."
        ) from None
    except RuntimeError as error:
        raise ValueError(f"The weights in {path} do not fit the model: {error}") from None


def _fingerprint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {"file": path.name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _shape(text: str) -> Shape:
    rule = "--shape takes channels,height,width, each 1 or more"
    channels, height, width = numbers(text, int, 3, rule)
    if min(channels, height, width) < 1:
        raise ValueError(f"{rule}, got {text!r}.")
    return channels, height, width


def _classes(text: str) -> list[str]:
    names = next(csv.reader([text], skipinitialspace=True))
    if len(set(names)) < len(names):
        raise ValueError(f"--classes must all differ, got {text!r}.")
    return names
