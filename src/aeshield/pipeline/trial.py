"""Build every model and attack of a plan on a few images, so that a fault shows before any training.

This also shows what each piece needs: the modules of its kinds, and the user's classes and files.
"""

import copy
import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from aeshield.core.model import Model
from aeshield.core.own import resolve
from aeshield.core.seeds import seeded
from aeshield.core.settings import describe_faults
from aeshield.datasets.store import Split
from aeshield.pipeline.fingerprints import Fingerprints
from aeshield.pipeline.params.whole import Params
from aeshield.pipeline.plan import Piece, Plan
from aeshield.pipeline.reads import watching
from aeshield.pipeline.work.bench import AdversarialSet, Bench, features_of
from aeshield.training import fit

_MOST_VALUES = 2**14  # of an image: an adversarial set is held whole
_SAMPLE_SIZE = 8


@dataclass
class Needs:
    modules: set[str] = field(default_factory=set)
    targets: set[str] = field(default_factory=set)
    files: set[Path] = field(default_factory=set)

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(self.modules | other.modules, self.targets | other.targets, self.files | other.files)


def try_out(
    params: Params, dataset: str, sample: Split, header: dict[str, Any], fingerprints: Fingerprints
) -> tuple[Plan, dict[str, Needs]]:
    """Return a dataset's plan and each piece's needs, or raise a ValueError that names the key of the first fault."""
    with _naming(dataset, f"datasets.{dataset}"):
        if (count := sample.images[0].numel()) > _MOST_VALUES:
            raise ValueError(
                f"the pipeline takes at most {_MOST_VALUES:,} values an image, got {count:,}. Give a `size`."
            )
    with _naming(dataset, ""):
        plan = Plan(params, dataset, sample.image_shape, _takes_classifier)
    made: dict[str, Any] = {}
    needs: dict[str, Needs] = {}
    tried: dict[str, set[Path]] = {}
    for path, piece in plan.pieces.items():
        module, function = piece.work.split(":")
        recipe = piece.settings.get("recipe") or piece.settings.get("attack") or {}
        bench = _Trial(piece, made, sample[:_SAMPLE_SIZE], header)
        # An attack is the same on every model, unless the piece has more to try.
        alike = json.dumps(recipe) if function in ("make_set", "attack_whole") else path
        if alike not in tried and (work := _trial_of(module, function)):
            with _naming(dataset, piece.key), seeded("trial"), watching(fingerprints, recipe) as tried[alike]:
                work(bench, **piece.settings)
        needs[path] = _needs_of(made.get(path), tried.get(alike, set()), fingerprints)
        for source in piece.inputs.values():
            needs[path] |= needs[source] if isinstance(made.get(source), Model) else Needs()
    return plan, needs


class _Trial(Bench):
    """Keeps what is made in memory, and checks a training's settings without a step."""

    def __init__(self, piece: Piece, made: dict[str, Any], sample: Split, header: dict[str, Any]) -> None:
        self._piece, self._made, self._sample, self.seed = piece, made, sample, 0
        self.classes, self.features = header["classes"], features_of(header)

    def split(self, name: str, image_shape: Any = None) -> Split:
        return self._sample.resized(image_shape or self._sample.image_shape)

    def load(self, role: str) -> Model:
        return self._made[self._piece.inputs[role]]

    def read_set(self, role: str) -> AdversarialSet:
        return self._made[self._piece.inputs[role]]

    def write_set(self, made: AdversarialSet) -> None:
        self._made[self._piece.path] = made

    def save(self, model: Model, name: str = "model") -> None:
        self._made[self._piece.path] = model.eval().requires_grad_(False)
        with torch.no_grad():
            answer = model(images := self.split("train", model.image_shape).images)
        output = answer[0] if isinstance(answer, tuple) else answer
        if model.classifies and (found := output.shape[1]) != len(self.classes):
            raise ValueError(f"it gives {found} logits, and the dataset has {len(self.classes)} classes")
        if not model.classifies and (found := getattr(output, "shape", type(output).__name__)) != images.shape:
            raise ValueError(
                f"a purifier must return a tensor of its input's shape, {tuple(images.shape)}; got {found}"
            )

    def fit(self, make: Callable[[], Model], name: str, inputs: Tensor, targets: Tensor, **settings: Any) -> Model:
        model = make()
        # Fitting what has a closed form is work too.
        stand_in = copy.copy(model)
        stand_in.prepare = lambda inputs: None  # type: ignore[method-assign]
        settings.pop("starts", None)
        settings["epochs"] = 0
        fit(stand_in, inputs, targets, **settings)
        return model


def _trial_of(module: str, function: str) -> Callable[..., None] | None:
    """A piece that makes a model is its own trial. Any other has one only if its module says so."""
    found = import_module(f"aeshield.pipeline.work.{module}")
    makes_input = module in ("training", "rejecting") or function == "training_signs"
    return getattr(found, function) if makes_input else getattr(found, "try_out", None)


def _needs_of(made: Any, files: set[Path], fingerprints: Fingerprints) -> Needs:
    parts = [part for part in made.modules() if isinstance(part, Model)] if isinstance(made, Model) else []
    names = [type(part).__module__ for part in parts]
    code = [fingerprints.parsed(file) for file in files if file.suffix == ".py"]
    names += [name for parsed in code for name in parsed["imports"]]
    if "aeshield.qubit" in str([parsed["texts"] for parsed in code] + [part.config.get("options") for part in parts]):
        names.append("aeshield.quantum.pennylane.device")  # which PennyLane imports by that name
    targets = {part.config["target"] for part in parts if part.kind == "own"}
    return Needs(fingerprints.ours_among(names), targets, set(files))


def _takes_classifier(target: str) -> bool:
    return "classifier" in inspect.signature(resolve(target)).parameters


@contextmanager
def _naming(dataset: str, key: str) -> Iterator[None]:
    heading = f"params.yaml is wrong for the dataset {dataset}:"
    try:
        yield
    except ValidationError as error:
        raise ValueError(f"{heading}\n{describe_faults(error, under=key)}") from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{heading}\n  {key}{': ' if key else ''}{error}") from None
