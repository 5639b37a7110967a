"""Load a labelled dataset from any supported path: anew, or as a saved model needs it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from aeshield.core.model import Shape
from aeshield.datasets.arrays import is_array_file, read_arrays
from aeshield.datasets.classes import chosen_classes, named_labels, numbered, refuse_missing_labels
from aeshield.datasets.download import KNOWN, SPLITTING, cached
from aeshield.datasets.folders import has_pictures, read_folders
from aeshield.datasets.limits import check_dataset
from aeshield.datasets.preprocessing import Bounds, Preprocessing, for_arrays, for_model, for_pictures
from aeshield.datasets.source import Samples, Source, entries, listed, split_of, suffix
from aeshield.datasets.splits import Drawn, Splitter
from aeshield.datasets.store import SPLITS, Dataset, Split, read_dataset
from aeshield.datasets.table import is_table_file, read_tables


def load_dataset(
    path: str | Path,
    *,
    label: str | int | None = None,
    features: Sequence[str] | None = None,
    encoding: str | None = None,
    bounds: Bounds | None = None,
    shape: Sequence[int] | None = None,
    size: int | Sequence[int] | None = None,
    background: float | None = None,
    names: Sequence[str] | None = None,
    classes: Sequence[str | int] | None = None,
    n_train: int | None = None,
    n_test: int | None = None,
    test_fraction: float = 0.2,
    validation_fraction: float = 0.0,
    validation_from: Literal["train", "test"] = "train",
    stratify: bool = True,
    split_seed: int = 0,
) -> Dataset:
    """Load a folder of pictures by class, .npz, IDX or CSV files, or a dataset that the pipeline stored.

    Each split has `.images` (count, channels, height, width) in [0, 1] and `.labels` (count,), shuffled.
    Splits that the files make are kept. Otherwise `.train` and `.test` share all the images.

    Args:
        path: a file or a folder. If there is none of that name, `mnist` and `fashion_mnist` are downloaded, once, into
            your cache folder. Their last 2,000 test images are those on which the pretrained models were chosen.
        label: a table's label column, by name or position.
        features: the table's columns to use, by name. By default all but the label, a row index and text.
        encoding: a table's, if it is not UTF-8.
        bounds: the raw (low, high) that become 0 and 1: numbers, or lists with one for each feature.
        shape: (height, width) or (channels, height, width) of the image in a flat row, or to bring pictures to.
        size: resize to this side, or (height, width).
        background: the grey behind transparent pixels, from 0 for black to 1 for white.
        names: the class names of raw labels 0, 1 …
        classes: keep only these, by name or raw label, and number them in this order.
        n_train: draw only so many training images.
        n_test: draw only so many test images.
        test_fraction: the share that is held out where the files have no test set.
        validation_fraction: the share of `validation_from` that moves to `.validation`, where the files have none.
        validation_from: the split that gives those images.
        stratify: keep the classes' shares in every split and draw.
        split_seed: seeds the order of the images, and which of them are held out.
    """
    splitter = Splitter(n_train, n_test, test_fraction, validation_fraction, validation_from, stratify, split_seed)
    shape, size = _sides("shape", shape, (2, 3)), _sides("size", [size] * 2 if isinstance(size, int) else size, (2,))
    if background is not None and not 0 <= background <= 1:
        raise ValueError(f"background must be from 0 (black) to 1 (white), got {background}.")
    source = read_source(path, label=label, features=features, encoding=encoding)
    names = [str(name) for name in names] if names else source.names
    values: list[Any] = [part.values for part in source.parts.values()]
    if source.stored:
        if bounds is not None or shape:
            raise ValueError(f"{path} is scaled and shaped already, so it takes neither `bounds` nor `shape`.")
        recipe = Preprocessing.from_json(source.stored)
        recipe = replace(recipe, shape=(recipe.shape[0], size[0], size[1])) if size else recipe
    elif isinstance(values[0], list):
        recipe = for_pictures([file for files in values for file in files], shape=shape, size=size, bounds=bounds)
        recipe = replace(recipe, background=background, names=names)
    else:
        recipe = for_arrays(values, shape=shape, size=size, bounds=bounds, features=source.features)
        recipe = replace(recipe, label=source.label, names=names)
    for part in source.parts.values() if classes is None else ():
        refuse_missing_labels(part)
    found = {split: set(named_labels(part.labels, names)[0]) for split, part in source.parts.items()}
    chosen = chosen_classes(set().union(*found.values()), classes, names)
    unseen = [name for name in chosen if name not in found.get("train", chosen)]
    if unseen and not source.stored:
        raise ValueError(f"{path} has no training images of {listed(unseen)}. Check the spelling, or give `classes`.")
    dataset = _built(path, source, recipe, names, chosen, splitter)
    if "test" not in found and (untested := set(range(len(chosen))) - set(dataset.test.labels.unique().tolist())):
        warnings.warn(f"{path} has no test image of {listed(chosen[i] for i in sorted(untested))}.", stacklevel=2)
    return _grey_if_colourless(dataset, recipe) if isinstance(values[0], list) and not shape else dataset


def load_for_model(
    path: str | Path,
    image_shape: Shape,
    preprocessing: Mapping[str, Any] | None,
    classes: Sequence[str] | None,
    *,
    label: str | int | None = None,
    encoding: str | None = None,
    bounds: Bounds | None = None,
    **splitting: Any,
) -> Dataset:
    """Load a dataset as a model's own was, resized to its `image_shape`. Label i is the model's `classes[i]`.

    Classes that the model lacks are left out, with a warning. `splitting` takes the split options of `load_dataset`:
    with `test_fraction=1`, data that has no test set of its own is all `.test`.
    """
    saved = Preprocessing.from_json(preprocessing) if preprocessing else None
    known = saved or Preprocessing(image_shape)
    source = read_source(
        path, label=known.label if label is None else label, features=known.features, encoding=encoding
    )
    if source.stored:
        recipe = Preprocessing.from_json(source.stored)
        if recipe.features and saved and (recipe.features, recipe.bounds) != (saved.features, saved.bounds):
            raise ValueError(f"{path} was stored with other features or bounds than the model's. Give the raw data.")
        recipe = replace(recipe, shape=known.shape if saved else (image_shape[0], *recipe.shape[1:]))
    else:
        recipe = for_model([part.values for part in source.parts.values()], image_shape, saved, bounds)
    names = source.names or known.names
    found = {name for part in source.parts.values() for name in named_labels(part.labels, names)[0]}
    for part in () if classes else source.parts.values():
        refuse_missing_labels(part)
    chosen = list(classes) if classes else chosen_classes(found, None, names)
    if not found & set(chosen):
        raise ValueError(f"{path} has the classes {listed(sorted(found))}, and the model has {listed(chosen)}.")
    if unknown := sorted(found - set(chosen)):
        warnings.warn(f"Left out of {path}, as the model has no such class: {listed(unknown)}.", stacklevel=2)
    dataset = _built(path, source, recipe, names, chosen, Splitter(**splitting))
    return replace(dataset, **{name: getattr(dataset, name).resized(image_shape) for name in SPLITS})


def read_source(
    path: str | Path, *, label: str | int | None, features: Sequence[str] | None, encoding: str | None
) -> Source:
    """Read a file or a folder. The options concern tables."""
    path = Path(path).expanduser()
    if not path.exists() and (name := str(path).lower().replace("-", "_")) in KNOWN:
        source = read_source(cached(name), label=label, features=features, encoding=encoding)
        return replace(source, names=KNOWN[name]["classes"], is_known=True)
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}, and only {listed(KNOWN)} are known by name.")
    if path.suffix == ".safetensors":
        return _read_stored(path)
    files, folders = [path], []
    if path.is_dir():
        files = [entry for entry in entries(path) if not entry.is_dir()]
        folders = [entry for entry in entries(path) if entry.is_dir()]
    albums = [folder for folder in folders if has_pictures(folder)]
    if len(albums) < 2 and not any(split_of(album.name) for album in albums):
        if arrays := [file for file in files if is_array_file(file)]:
            return read_arrays(arrays)
        if tables := [file for file in files if is_table_file(file) or (file == path and suffix(file) == ".txt")]:
            return read_tables(tables, label=label, features=features, encoding=encoding)
    if not path.is_dir():
        raise ValueError(f"{path} is in no known format. Give a folder of pictures, or .csv, .npz or IDX files.")
    if len(folders) == 1 and not split_of(folders[0].name) and _is_wrapper(folders[0]):
        return read_source(folders[0], label=label, features=features, encoding=encoding)
    return read_folders(path)


def _sides(key: str, sides: Any, lengths: tuple[int, ...]) -> tuple[int, ...] | None:
    if sides is None:
        return None
    if not isinstance(sides, Sequence) or len(sides) not in lengths or not all(_is_count(side) for side in sides):
        raise ValueError(f"{key} must be {' or '.join(map(str, lengths))} positive whole numbers, got {sides}.")
    return tuple(map(int, sides))


def _is_count(number: Any) -> bool:
    return isinstance(number, Integral) and int(number) > 0


def _built(
    path: str | Path,
    source: Source,
    recipe: Preprocessing,
    names: Sequence[str] | None,
    classes: list[str],
    splitter: Splitter,
) -> Dataset:
    labels = {split: numbered(*named_labels(part.labels, names), classes) for split, part in source.parts.items()}
    drawn = splitter.draw(labels, shuffle=not source.stored)
    if source.is_known and replace(splitter, test_fraction=0.2) == Splitter():
        # The pipeline's test images come first. The rest are those on which the pretrained models were chosen.
        ours = Splitter(**SPLITTING).draw(labels)
        drawn["test"] = Drawn("test", np.concatenate([ours["test"].rows, ours["validation"].rows]))
    if len(drawn["test"].rows) == 0:
        raise ValueError(f"{path} has no test images of {listed(classes)}.")
    check_dataset(sum(len(split.rows) for split in drawn.values()), recipe.shape, path)
    steps = Preprocessing(recipe.shape, raw_shape=tuple(source.stored["shape"])) if source.stored else recipe
    train, validation, test = (
        Split(
            steps.images(source.parts[split.part].values, split.rows),
            torch.tensor(labels[split.part][split.rows]),
            recipe.features,
        )
        for split in (drawn[name] for name in SPLITS)
    )
    return Dataset(classes, train, validation, test, recipe.to_json())


def _grey_if_colourless(dataset: Dataset, recipe: Preprocessing) -> Dataset:
    """Give grey pictures one channel, in whatever mode they were saved."""
    splits = [dataset.train, dataset.validation, dataset.test]
    if recipe.shape[0] == 1 or not all(torch.equal(s.images[:, 0], s.images[:, i]) for s in splits for i in (1, 2)):
        return dataset
    train, validation, test = (Split(split.images[:, :1].contiguous(), split.labels) for split in splits)
    return Dataset(dataset.classes, train, validation, test, replace(recipe, shape=train.image_shape).to_json())


def _is_wrapper(folder: Path) -> bool:
    """Say whether a lone folder holds the dataset, as unpacking an archive leaves it, and not one class."""
    return any(entry.is_dir() or is_array_file(entry) or is_table_file(entry) for entry in entries(folder))


def _read_stored(path: Path) -> Source:
    dataset = read_dataset(path)
    splits = {name: split for name in SPLITS if len(split := getattr(dataset, name))}
    parts = {name: Samples(split.images.numpy(), split.labels.numpy()) for name, split in splits.items()}
    return Source(parts, dataset.classes, stored=dataset.preprocessing or {"shape": dataset.test.image_shape})
