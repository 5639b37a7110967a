"""Read unlabelled inputs for a model, exactly as its dataset was read."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from aeshield.core.model import Shape
from aeshield.datasets.folders import find_pictures
from aeshield.datasets.limits import check_dataset
from aeshield.datasets.preprocessing import Preprocessing, for_model
from aeshield.datasets.store import resized
from aeshield.datasets.table import is_table_file, read_table


def read_inputs(
    paths: Sequence[str | Path],
    image_shape: Shape,
    preprocessing: Mapping[str, Any] | None,
    *,
    encoding: str | None = None,
) -> tuple[Tensor, list[str]]:
    """Read picture files, folders of them and CSV rows as images (count, *image_shape) in [0, 1].

    Also return a name for each: a picture's path, or `path:line` for a row.
    """
    if not paths:
        raise ValueError("There are no inputs. Give picture files, folders of them, or CSV files.")
    saved = Preprocessing.from_json(preprocessing) if preprocessing else None
    known = saved or Preprocessing(image_shape)
    batches, names = [], []
    for path in map(Path, paths):
        values: Any
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
        if is_table_file(path):
            table = read_table(path, label=known.label, features=known.features, encoding=encoding, labelled=False)
            values = table.values
            names += [f"{path}:{line}" for line in table.lines]
        else:
            values = find_pictures(path) if path.is_dir() else [path]
            if not values:
                raise ValueError(f"{path} holds no pictures.")
            names += map(str, values)
        check_dataset(len(names), known.shape, path)
        batches.append(resized(for_model([values], image_shape, saved).images(values, range(len(values))), image_shape))
    return torch.cat(batches), names
