"""Choose a dataset's classes, size and images, and split its test set."""

from aeshield.datasets.idx import select_dataset
from aeshield.datasets.store import write_dataset
from aeshield.params import Params
from stages.common import paths
from stages.common.runner import run_stage


def main(params: Params, name: str) -> None:
    entry = params.datasets[name]
    source = params.sources[entry.source]
    choices = entry.model_copy(update={"size": entry.size or source.size}).model_dump(exclude={"source"})
    dataset = select_dataset(paths.RAW / name, source.classes, **choices)
    write_dataset(dataset, paths.dataset(name))
    print(
        f"{name}: {len(dataset.train)} training, {len(dataset.validation)} validation, {len(dataset.test)} test images"
    )


if __name__ == "__main__":
    run_stage(main)
