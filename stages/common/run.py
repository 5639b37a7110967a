"""One dataset and one seed: the files that a stage reads and writes."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from aeshield.core.checkpoint import load, save
from aeshield.core.files import read_tensors, write_tensors
from aeshield.core.model import Model, Shape
from aeshield.core.runtime import choose_device, set_backend
from aeshield.core.seeds import seeded
from aeshield.datasets.store import Split, read_classes, read_preprocessing, read_split
from aeshield.params import STUDY1_TARGET, Kind, Params, params_for
from stages.common import own, paths
from stages.common.runner import run_stage


class Run:
    def __init__(self, params: Params, dataset: str, seed: int) -> None:
        self.params, self.dataset, self.seed = params_for(params, dataset), dataset, seed
        self.device = choose_device(params.device)
        targets = {recipe.target for recipe in self.params.recipes.values() if recipe.target}
        self.versions = {target: own.code_version(target) for target in sorted(targets)}
        self.inputs: list[Path] = []  # every file read so far
        self.scratch: list[Path] = []  # folders to remove once the stage has succeeded
        self.classes = read_classes(paths.dataset(dataset))

    def split(self, name: str, image_shape: Shape | None = None) -> Split:
        split = read_split(self._input(paths.dataset(self.dataset)), name)
        split = split.resized(image_shape or split.image_shape)
        return Split(split.images.to(self.device), split.labels.to(self.device))

    def held_out(self, classifier: str, image_shape: Shape) -> Split:
        """Return the images that a study scores. Study 1 has the validation images too, unless they chose a model."""
        test = self.split("test", image_shape)
        training = self.params.networks[STUDY1_TARGET].train
        if classifier != STUDY1_TARGET or (training and training.adversary):
            return test
        return test + self.split("validation", image_shape)

    def version(self, recipe: Kind) -> str:
        """Return the version of a recipe's own code, which is empty for one of our kinds."""
        return self.versions.get(recipe.target or "", "")

    def load(self, name: str) -> Model:
        return load(self._input(paths.model(self.dataset, self.seed, name)), own=self.versions).to(self.device)

    def save(self, model: Model, name: str) -> None:
        preprocessing = read_preprocessing(paths.dataset(self.dataset))
        save(model, paths.model(self.dataset, self.seed, name), classes=self.classes, preprocessing=preprocessing)

    def read_set(self, group: str, source: str) -> tuple[Tensor, dict[str, Sequence[str]]]:
        """Read an adversarial set and its warnings. Its group is `train`, `transfer` or `<classifier>/<attack>`."""
        tensors, header = read_tensors(self._input(paths.adversarial(self.dataset, self.seed, group, source)))
        return tensors["set"].to(self.device), header.get("warnings", {})

    def write_set(self, group: str, source: str, stored: Tensor, warnings: dict[str, Sequence[str]]) -> None:
        write_tensors(
            paths.adversarial(self.dataset, self.seed, group, source), {"set": stored}, {"warnings": warnings}
        )

    def scores(self, group: str, name: str) -> Path:
        return paths.scores(self.dataset, self.seed, group, name)

    def _input(self, path: Path) -> Path:
        self.inputs.append(path)
        return path


def run_seeded_stage(main: Callable[..., None]) -> None:
    """Call `main` with the run that the command line's first two words name, and the other words."""

    def start(params: Params, dataset: str, seed: str, *words: str) -> list[Path]:
        torch.set_num_threads(params.threads)
        set_backend(params.backend)
        run = Run(params, dataset, int(seed))
        with seeded(run.seed, *words, device=run.device):  # for a model that draws random numbers when it answers
            main(run, *words)
        own.refuse_edits(run.versions)
        return run.scratch

    run_stage(start)
