"""Read a dataset, choose its classes, size and images, and split it."""

from pathlib import Path

from aeshield.datasets.load import load_dataset
from aeshield.datasets.store import write_dataset
from aeshield.params import Params
from stages.common import paths
from stages.common.runner import run_stage, watch


def main(params: Params, name: str) -> None:
    entry = params.datasets[name]
    watch(entry.path)
    choices = entry.model_dump(exclude_none=True)
    if Path(entry.path).parent == paths.RAW and (source := params.sources.get(Path(entry.path).name)):
        # Study 2 draws its validation images from the test set, at random.
        choices = {"names": source.classes, "validation_from": "test", "stratify": False} | choices
    dataset = load_dataset(**choices)
    write_dataset(dataset, paths.dataset(name))
    print(
        f"{name}: {len(dataset.train)} training, {len(dataset.validation)} validation, {len(dataset.test)} test images"
    )


if __name__ == "__main__":
    run_stage(main)
