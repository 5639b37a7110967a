"""Tell a dataset's format from its path, and hand it to that format's reader."""

from collections.abc import Sequence
from pathlib import Path

from aeshield.datasets.arrays import is_array_file, read_arrays
from aeshield.datasets.folders import has_pictures, read_folders
from aeshield.datasets.source import Samples, Source, entries, split_of, suffix
from aeshield.datasets.store import SPLITS, read_dataset
from aeshield.datasets.table import is_table_file, read_tables


def read_source(
    path: str | Path, *, label: str | int | None, features: Sequence[str] | None, encoding: str | None
) -> Source:
    """Read a file or a folder. The options concern tables."""
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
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


def _is_wrapper(folder: Path) -> bool:
    """Say whether a lone folder holds the dataset, as unpacking an archive leaves it, and not one class."""
    return any(entry.is_dir() or is_array_file(entry) or is_table_file(entry) for entry in entries(folder))


def _read_stored(path: Path) -> Source:
    dataset = read_dataset(path)
    splits = {name: split for name in SPLITS if len(split := getattr(dataset, name))}
    parts = {name: Samples(split.images.numpy(), split.labels.numpy()) for name, split in splits.items()}
    return Source(parts, dataset.classes, stored=dataset.preprocessing or {"shape": dataset.test.image_shape})
