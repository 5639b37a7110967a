"""Read a dataset, choose its classes, size and images, and split it."""

import time
from pathlib import Path
from typing import Any

from aeshield.datasets.load import load_dataset
from aeshield.datasets.store import write_dataset
from aeshield.pipeline import paths


def prepare(name: str, options: dict[str, Any]) -> None:
    started, source = time.time(), Path(options["path"])
    dataset = load_dataset(**options)
    # DVC hashes the files after this stage. One that is moved into place keeps its old mtime.
    for file in (source, *source.rglob("*")):
        if started < max(file.lstat().st_mtime, file.lstat().st_ctime) <= time.time():
            raise ValueError(f"{file} changed while this stage ran. Run `dvc repro` again.")
    write_dataset(dataset, paths.dataset(name))
    sizes = f"{len(dataset.train)} training, {len(dataset.validation)} validation, {len(dataset.test)} test images"
    print(f"{name}: {sizes}")
