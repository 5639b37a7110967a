import numpy as np
import pytest
import torch
from PIL import Image

from aeshield.datasets.inputs import read_inputs
from aeshield.datasets.load import load_dataset, load_for_model
from aeshield.datasets.store import write_dataset
from tests.datasets.saved_data import COLOUR, GREY, LABELS, contents, expected, save_pictures, save_table

ROWS = [[1, 20, "a"], [2, 40, "b"], [3, 10, "a"], [4, 30, "b"]]


@pytest.fixture
def features(tmp_path):
    path = save_table(tmp_path / "train.csv", ROWS, ["age", "dose", "group"])
    return load_dataset(path, label="group", bounds=([0, 0], [4, 40])).preprocessing


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("source", ["pictures", "data.npz"])
def test_a_picture_gets_exactly_its_tensor_in_the_dataset(tmp_path, pixels, source):
    save_pictures(tmp_path / "pictures", pixels)
    np.savez(tmp_path / "data.npz", x=pixels, y=LABELS)
    dataset = load_dataset(tmp_path / source, size=4)
    shape = (dataset.train.image_shape[0], 8, 8)
    images, names = read_inputs([tmp_path / "pictures/0", tmp_path / "pictures/1"], shape, dataset.preprocessing)
    assert sorted(images.tolist()) == sorted((dataset.train + dataset.test).resized(shape).images.tolist())
    assert torch.equal(read_inputs([names[7]], shape, dataset.preprocessing)[0][0], images[7])


def test_without_preprocessing_pictures_take_the_models_channels(tmp_path):
    Image.fromarray(GREY[0]).save(tmp_path / "a.png")
    images, names = read_inputs([tmp_path / "a.png"], (3, 6, 5), None)
    assert torch.equal(images, torch.tensor(GREY[0]).expand(1, 3, 6, 5) / 255)
    assert names == [str(tmp_path / "a.png")]


def test_rows_are_read_by_name_under_the_saved_bounds(tmp_path, features):
    path = save_table(tmp_path / "new.csv", [[10, 2], [40, 0]], ["dose", "age"])
    images, names = read_inputs([path], (1, 1, 2), features)
    assert (images.flatten(1).tolist(), names) == ([[0.5, 0.25], [0, 1]], [f"{path}:2", f"{path}:3"])
    assert read_inputs([save_table(path, [[2, 10]])], (1, 1, 2), features)[0].flatten().tolist() == [0.5, 0.25]


@pytest.mark.parametrize(
    ("rows", "header", "message"),
    [
        ([[5, 10]], ["age", "dose"], "'age' is 5, outside"),
        ([[1, 10]], ["age", "mass"], "column called 'dose'"),
        ([[1, 2, 3]], None, "rows of 2 values, got 3"),
    ],
)
def test_wrong_rows_are_refused(tmp_path, features, rows, header, message):
    with pytest.raises(ValueError, match=message):
        read_inputs([save_table(tmp_path / "new.csv", rows, header)], (1, 1, 2), features)


def test_a_model_of_features_refuses_pictures(tmp_path, features):
    with pytest.raises(ValueError, match="2 features, not pictures"):
        read_inputs([save_pictures(tmp_path / "pictures")], (1, 1, 2), features)


def test_labels_follow_the_models_names(tmp_path):
    save_pictures(tmp_path, names=["cat", "dog"])
    dataset = load_for_model(tmp_path, (1, 6, 5), None, ["dog", "bird", "cat"], test_fraction=1)
    assert (len(dataset.test), dataset.classes) == (10, ["dog", "bird", "cat"])
    assert contents(dataset) == expected(names=["cat", "dog"])
    with pytest.warns(UserWarning, match="no such class: 'cat'"):
        assert len(load_for_model(tmp_path, (1, 6, 5), None, ["dog", "bird"], test_fraction=1).test) == 5
    with pytest.raises(ValueError, match="the model has '0', '1'"):
        load_for_model(tmp_path, (1, 6, 5), None, ["0", "1"])


@pytest.mark.parametrize("stored", [False, True])
def test_a_models_own_data_give_its_own_test_set(tmp_path, raw_sample, stored):
    dataset = load_dataset(raw_sample, names=list("jihgfedcba"), size=12)
    write_dataset(dataset, tmp_path / "data.safetensors")
    path = tmp_path / "data.safetensors" if stored else raw_sample
    test = load_for_model(path, (1, 16, 16), dataset.preprocessing, dataset.classes).test
    assert torch.equal(test.images, dataset.test.resized((1, 16, 16)).images)
    assert torch.equal(test.labels, dataset.test.labels)


def test_fractions_are_not_scaled_a_second_time(tmp_path, digits):
    np.savez(tmp_path / "scaled.npz", x=GREY / 255, y=LABELS)
    with pytest.raises(ValueError, match="fractions of 1"):
        load_for_model(tmp_path / "scaled.npz", (1, 28, 28), digits.preprocessing, digits.classes)
