import gzip

import numpy as np
import pytest
import torch

from aeshield.datasets.load import load_dataset
from tests.datasets.saved_data import COLOUR, GREY, LABELS, contents, expected


def load(folder, options=None, **arrays):
    np.savez_compressed(folder / "data.npz", **arrays)
    return load_dataset(folder / "data.npz", **options or {})


@pytest.mark.parametrize("keys", [("x", "y"), ("images", "labels"), ("data", "target"), ("arr_0", "arr_1")])
def test_usual_keys(tmp_path, keys):
    assert contents(load(tmp_path, **dict(zip(keys, (GREY, LABELS), strict=True)))) == expected()


@pytest.mark.parametrize("keys", [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}X", "{}Y")])
def test_usual_keys_of_splits(tmp_path, keys):
    rows = {"train": slice(6), "test": slice(6, None)}
    arrays = {key.format(s): a[rows[s]] for s in rows for key, a in zip(keys, (GREY, LABELS), strict=True)}
    dataset = load(tmp_path, **arrays)
    assert (len(dataset.test), contents(dataset)) == (4, expected())


@pytest.mark.parametrize(
    ("images", "labels", "clean"),
    [
        (GREY[..., None], LABELS[:, None], GREY),
        (GREY[:, None] / 255, np.eye(2)[LABELS], GREY),
        (GREY.astype(">f4"), LABELS.astype(float), GREY),
        (GREY.astype(np.uint16) * 257, LABELS.astype("S"), GREY),
        (np.asfortranarray(COLOUR), LABELS.astype(str), COLOUR),
        (COLOUR.transpose(0, 3, 1, 2), LABELS, COLOUR),
    ],
)
def test_layouts_and_types(tmp_path, images, labels, clean):
    assert contents(load(tmp_path, x=images, y=labels)) == expected(clean)


@pytest.mark.parametrize(
    ("images", "shape"), [(COLOUR, (6, 5, 3)), (COLOUR.transpose(0, 3, 1, 2), (3, 6, 5))], ids=["last", "first"]
)
def test_flat_rows_take_a_shape(tmp_path, images, shape):
    assert contents(load(tmp_path, {"shape": shape}, x=images.reshape(10, -1), y=LABELS)) == expected(COLOUR)


def test_class_names_come_from_the_file(tmp_path):
    assert contents(load(tmp_path, x=GREY, y=LABELS, target_names=["no", "010"])) == expected(names=["no", "010"])


def test_features_map_by_their_own_bounds(tmp_path):
    rows = np.array([[-2, 7.9, 5], [2, 0, 5]] * 5, dtype=np.float32)
    dataset = load(tmp_path, {"bounds": ([-2, -7.9, 5], [6, 7.9, 5])}, x=rows, y=LABELS)
    assert contents(dataset) == [([[[0, 1, 0]]], "0")] * 5 + [([[[0.5, 0.5, 0]]], "1")] * 5


@pytest.mark.parametrize(
    ("images", "labels", "options", "message"),
    [
        (GREY / 127.5 - 1, LABELS, {}, "not evident.*bounds="),
        (GREY.astype(int) // 16, LABELS, {}, r"from 0 to 15.*bounds=\(0, 15\)"),
        (GREY, LABELS, {"bounds": (0, 16)}, r"outside its bounds \(0, 16\)"),
        (GREY * np.nan, LABELS, {}, "NaN"),
        (GREY * np.nan, LABELS, {"bounds": (0, 1)}, "is nan"),
        (GREY, LABELS[:9], {}, "10 images, but labels"),
        (GREY, LABELS / 2, {}, "holds 0.5"),
        (GREY, 0 * LABELS, {}, "two classes"),
        (GREY, LABELS.astype(object), {}, "pickled"),
        (COLOUR[:, :3], LABELS, {}, "holds the channels"),
        (GREY, LABELS, {"shape": (5, 6)}, "does not fit"),
        (GREY[:, 0], LABELS, {"size": 8}, "cannot be resized"),
    ],
)
def test_faults_are_named(tmp_path, images, labels, options, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, options, x=images, y=labels)


def test_dark_bytes_get_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="from 0 to 15, and are read as pixels of 0 to 255"):
        load(tmp_path, x=GREY // 16, y=LABELS)


def test_idx_files_load_plain_gzipped_or_both(tmp_path, sample_folder, raw_sample, sample_files):
    for name, content in sample_files.items():
        (tmp_path / name.replace("-idx", ".idx")).write_bytes(content)
        (tmp_path / f"{name.replace('-idx', '.idx')}.gz").write_bytes(gzip.compress(content, 1))
    plain = load_dataset(raw_sample)
    assert all(torch.equal(load_dataset(folder).test.images, plain.test.images) for folder in (sample_folder, tmp_path))


def test_a_truncated_idx_file_is_named(tmp_path, sample_files):
    for name, content in sample_files.items():
        (tmp_path / name).write_bytes(content[:-1] if name.startswith("t10k-images") else content)
    with pytest.raises(ValueError, match="t10k-images-idx3-ubyte is damaged"):
        load_dataset(tmp_path)


def test_one_npz_for_each_array_as_kmnist_has(tmp_path):
    for split, rows in {"train": slice(6), "test": slice(6, None)}.items():
        np.savez(tmp_path / f"kmnist-{split}-imgs.npz", GREY[rows])
        np.savez(tmp_path / f"kmnist-{split}-labels.npz", LABELS[rows])
    dataset = load_dataset(tmp_path)
    assert (len(dataset.test), contents(dataset)) == (4, expected())
