"""Find the pictures of a dataset that is laid out as `<class>/…` or `<split>/<class>/…`."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from aeshield.datasets.pictures import SUFFIXES
from aeshield.datasets.source import Samples, Source, entries, listed, split_of

_NOTES = (".txt", ".md", ".db", ".ini", ".json", ".xml", ".csv", ".ipynb", ".py", ".lnk", ".xmp", ".dvc")


def read_folders(folder: Path) -> Source:
    """List the pictures by split and class. None is decoded yet."""
    pictures = [path.relative_to(folder).parts for path in find_pictures(folder)]
    tops = sorted({parts[0] for parts in pictures if len(parts) > 1})
    nested = {parts[0] for parts in pictures if len(parts) > 2}
    splits = {split: top for top in tops if (split := split_of(top))}
    # A lone `train` beside `car` and `ship` is a class.
    if len(splits) < 2 and not (len(splits) == len(tops) == 1 and nested):
        return Source({"train": _by_class(folder, pictures)})
    if len(splits) < len(tops):
        raise ValueError(f"{folder} has {listed(tops)}. Keep one folder for each class, or one for each split.")
    return Source(
        {
            split: _by_class(folder / top, [parts[1:] for parts in pictures if parts[0] == top])
            for split, top in splits.items()
        }
    )


def find_pictures(folder: Path) -> list[Path]:
    """List the pictures at any depth, in the order of their names, and warn of files that may be other pictures."""
    files = list(_files(folder, ()))
    if others := [file for file in files if file.suffix.lower() not in ("", *SUFFIXES, *_NOTES)]:
        warnings.warn(f"Left out, as they are in no known picture format: {listed(others, 3)}.", stacklevel=2)
    return [file for file in files if file.suffix.lower() in SUFFIXES]


def has_pictures(folder: Path) -> bool:
    return any(file.suffix.lower() in SUFFIXES for file in _files(folder, ()))


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link to a folder that holds it
        return
    for path in entries(folder):
        yield from _files(path, (*above, real)) if path.is_dir() else [path]


def _by_class(folder: Path, pictures: list[tuple[str, ...]]) -> Samples:
    labelled = [parts for parts in pictures if len(parts) > 1]
    if not labelled:
        raise ValueError(
            f"{folder} has no pictures in class folders, such as {folder / 'cat' / '1.png'}, "
            "and no .csv, .npz or IDX files."
        )
    if loose := [parts[0] for parts in pictures if len(parts) == 1]:
        warnings.warn(f"Left out of {folder}, as they are in no class folder: {listed(loose, 3)}.", stacklevel=2)
    if empty := {path.name for path in entries(folder) if path.is_dir()} - {parts[0] for parts in labelled}:
        warnings.warn(f"Left out of {folder}, as they hold no pictures: {listed(sorted(empty))}.", stacklevel=2)
    return Samples([folder.joinpath(*parts) for parts in labelled], np.array([parts[0] for parts in labelled]))
