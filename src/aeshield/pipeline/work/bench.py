"""What a piece of work has at hand: its dataset, its inputs, and the folder that it writes to."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from aeshield.core.budget import as_scale
from aeshield.core.checkpoint import load, save
from aeshield.core.files import read_tensors, write_tensors
from aeshield.core.model import Model, Shape
from aeshield.core.runtime import choose_device, set_backend
from aeshield.core.seeds import seeded
from aeshield.datasets.store import Split, read_header, read_split
from aeshield.pipeline import paths
from aeshield.pipeline.files import write_json
from aeshield.training.examples import batch_sizes
from aeshield.training.loop import fit_best


class AdversarialSet(NamedTuple):
    stored: Tensor  # examples (budgets, *images); for L∞ FGSM only the int8 signs, from which all budgets follow
    warnings: Mapping[str, Sequence[str]]  # about the attack, by eps as text, which a JSON header can hold


class Bench:
    def __init__(self, piece: Mapping[str, Any], dataset: str, seed: int, folder: Path, resume: Path) -> None:
        self.dataset, self.seed, self.folder = dataset, seed, folder
        header = read_header(paths.dataset(dataset))
        self.classes, self.features = header["classes"], features_of(header)
        self._order, self._resume, self._device = piece, resume, choose_device(piece["machine"]["device"])

    def split(self, name: str, image_shape: Shape | None = None) -> Split:
        return _split(self.dataset, name, image_shape and tuple(image_shape), self._device)

    def sample(self, attack: Mapping[str, Any], image_shape: Shape) -> Split:
        """Return the images that an attack is made on. Those that it is scored on are the first of them."""
        images = self.split("test", image_shape)
        if attack["with_validation"] and not attack.get("test_only"):
            images += self.split("validation", image_shape)
        return images[: attack["n_images"]]

    def scale(self, settings: Mapping[str, Any]) -> Any:
        """Return the `scale` of an attack, an adversary or some examples, in the order of the features."""
        return as_scale(settings.get("scale"), self.features)

    def load(self, role: str) -> Model:
        return _model(self._input(role) / "model.safetensors", tuple(self._order["targets"]), self._device)

    def save(self, model: Model, name: str = "model") -> None:
        save(model, self.folder / f"{name}.safetensors", **read_header(paths.dataset(self.dataset)))

    def read_set(self, role: str) -> AdversarialSet:
        return _set(self._input(role) / "set.safetensors", self._device)

    def write_set(self, made: AdversarialSet) -> None:
        write_tensors(self.folder / "set.safetensors", {"set": made.stored}, {"warnings": made.warnings})

    def read_held(self, role: str) -> Tensor:
        return read_tensors(self._input(role) / "held.safetensors")[0]["held"]

    def write_held(self, held: Tensor) -> None:
        """Keep which images (budgets, images) an attack left correct and accepted."""
        write_tensors(self.folder / "held.safetensors", {"held": held}, {})

    def fit(self, make: Callable[[], Model], name: str, inputs: Tensor, targets: Tensor, **settings: Any) -> Model:
        """Train what `make` gives, so that a killed stage resumes."""
        if settings["epochs"]:
            steps = len(batch_sizes(len(inputs), settings["batch_size"]))
            settings["epochs"] = max(settings["epochs"], math.ceil(self._order["machine"]["min_steps"] / steps))
        seed = f"{self.seed}/{name}"
        model, history = fit_best(make, inputs, targets, seed=seed, resume=self._resume, name=name, **settings)
        write_json(self.folder / "history.json", {"losses": history.losses, "accuracies": history.accuracies})
        self.note_time(f"fit/{name}", history.seconds)
        return model

    def note_time(self, what: str, seconds: float) -> None:
        """Times stay out of DVC's outputs, which must have the same bytes on every run."""
        with suppress(OSError), paths.TIMES.open("a") as log:
            print(self.dataset, self.seed, what, f"{seconds:.2f}", sep=",", file=log)

    def _input(self, role: str) -> Path:
        return paths.work(self.dataset, self.seed) / self._order["inputs"][role]


def features_of(header: Mapping[str, Any]) -> Sequence[str] | None:
    return (header["preprocessing"] or {}).get("features")


def run_piece(piece: Mapping[str, Any], dataset: str, seed: int, folder: Path, resume: Path) -> None:
    started, (module, function) = time.perf_counter(), piece["work"].split(":")
    torch.set_num_threads(piece["machine"]["threads"])
    set_backend(piece["machine"].get("backend", "numba"))
    folder.mkdir(parents=True)
    bench = Bench(piece, dataset, seed, folder, resume)
    with seeded(seed, piece["name"], device=bench._device):  # for a model that draws random numbers when it answers
        getattr(import_module(f"aeshield.pipeline.work.{module}"), function)(bench, **piece["settings"])
    bench.note_time(f"{piece['stage']}/{piece['name']}", time.perf_counter() - started)


# A stage's pieces read the same files again and again. None of them may change what it gets.


@cache
def _split(dataset: str, name: str, image_shape: Shape | None, device: torch.device) -> Split:
    split = read_split(paths.dataset(dataset), name)
    split = split.resized(image_shape or split.image_shape)
    return Split(split.images.to(device), split.labels.to(device))


@lru_cache(maxsize=2)
def _model(path: Path, targets: tuple[str, ...], device: torch.device) -> Model:
    return load(path, own=targets).to(device)


@lru_cache(maxsize=4)
def _set(path: Path, device: torch.device) -> AdversarialSet:
    tensors, header = read_tensors(path)
    return AdversarialSet(tensors["set"].to(device), header["warnings"])
