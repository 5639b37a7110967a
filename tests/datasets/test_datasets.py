import numpy as np
import pytest
import torch
from PIL import Image

from aeshield.core.files import read_tensors, write_tensors
from aeshield.datasets.load import load_dataset
from aeshield.datasets.store import SPLITS, write_dataset

PUBLISHED = dict(validation_fraction=0.2, validation_from="test", stratify=False)


def pairs(split, names):
    pixels = (split.images * 255).round().byte().numpy()
    return sorted((image.tobytes(), names[label]) for image, label in zip(pixels, split.labels, strict=True))


def numbered_rows(folder, counts):
    """Save rows whose one feature is their own number, and return their path and bounds."""
    labels = np.repeat(np.arange(len(counts)), counts)
    np.savez(folder / "rows.npz", x=np.arange(len(labels))[:, None], y=labels)
    return dict(path=folder / "rows.npz", bounds=(0, len(labels) - 1))


def test_the_published_splits_are_one_seeded_permutation_of_each_file(digits, sample_files):
    for prefix, split in [("train", digits.train), ("t10k", digits.validation + digits.test)]:
        labels = torch.tensor(list(sample_files[f"{prefix}-labels-idx1-ubyte"][8:]))
        pixels = torch.tensor(np.frombuffer(sample_files[f"{prefix}-images-idx3-ubyte"], np.uint8, offset=16))
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        assert torch.equal(split.labels, labels[order])
        assert torch.equal(split.images, pixels.view(-1, 1, 28, 28)[order] / 255)
    assert (len(digits.validation), len(digits.test)) == (40, 160)


@pytest.mark.parametrize("classes", [[6, 3], ["g", "d"]])
def test_chosen_classes_keep_their_images_and_names(raw_sample, sample_files, classes):
    names = list("abcdefghij")
    dataset = load_dataset(raw_sample, names=names, classes=classes)
    pixels, labels = sample_files["t10k-images-idx3-ubyte"][16:], sample_files["t10k-labels-idx1-ubyte"][8:]
    wanted = [(pixels[784 * i : 784 * (i + 1)], names[label]) for i, label in enumerate(labels) if label in (3, 6)]
    assert dataset.classes == ["g", "d"]
    assert pairs(dataset.test, dataset.classes) == sorted(wanted)


def test_counts_size_and_seed_take_effect(raw_sample):
    first, second = (
        load_dataset(raw_sample, size=8, n_train=50, n_test=100, split_seed=s, **PUBLISHED) for s in (0, 1)
    )
    assert (len(first.train), len(first.validation), len(first.test)) == (50, 20, 80)
    assert first.train.image_shape == (1, 8, 8)
    assert not torch.equal(first.test.labels, second.test.labels)


def test_a_given_test_set_stays_whole_and_validation_comes_from_training(raw_sample):
    plain, tuned = load_dataset(raw_sample), load_dataset(raw_sample, validation_fraction=0.1)
    assert (len(plain.train), len(plain.validation), len(plain.test)) == (600, 0, 200)
    assert (len(tuned.train), len(tuned.validation), len(tuned.test)) == (540, 60, 200)
    assert pairs(tuned.train + tuned.validation, tuned.classes) == pairs(plain.train, plain.classes)


@pytest.mark.parametrize("counts", [(500, 100, 50), (3, 3), (900, 3, 97), (7,) * 30])
def test_splits_are_stratified_and_share_out_every_row(tmp_path, counts):
    dataset = load_dataset(**numbered_rows(tmp_path, counts), validation_fraction=0.25)
    rows = (dataset.train + dataset.validation + dataset.test).images.flatten() * (sum(counts) - 1)
    assert sorted(rows.round().tolist()) == list(range(sum(counts)))
    for name, share in zip(SPLITS, (0.6, 0.2, 0.2), strict=True):
        found = getattr(dataset, name).labels.bincount(minlength=len(counts)).numpy()
        assert found.min() >= 1
        assert np.abs(found - share * np.array(counts)).max() <= 1.5


def test_a_draw_is_stratified_too(tmp_path):
    dataset = load_dataset(**numbered_rows(tmp_path, (600, 300, 100)), n_train=100, n_test=20)
    assert dataset.train.labels.bincount().tolist() == [60, 30, 10]
    assert dataset.test.labels.bincount().tolist() == [12, 6, 2]


def test_a_class_of_one_image_is_trained_on_and_named(tmp_path):
    with pytest.warns(UserWarning, match="no test image of '2'"):
        assert 2 in load_dataset(**numbered_rows(tmp_path, (5, 5, 1))).train.labels


@pytest.mark.parametrize(
    "choice",
    [
        {"n_train": 601},
        {"n_test": 201},
        {"n_test": -1},
        {"validation_fraction": 0.001},
        {"test_fraction": 20},
        {"classes": [3, 11]},
        {"names": ["a", "b"]},
        {"size": 0},
        {"shape": (5, 5)},
        {"bounds": (255, 0)},
    ],
)
def test_impossible_choices_are_refused_by_name(raw_sample, choice):
    with pytest.raises(ValueError, match=next(iter(choice))):
        load_dataset(raw_sample, **PUBLISHED | choice)


@pytest.mark.parametrize("size", [32, 16])
def test_resizing_is_pillows_bilinear(digits, size):
    wanted = Image.fromarray(digits.test.images[0, 0].numpy()).resize((size, size), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(digits.test.resized((1, size, size)).images[0, 0], np.asarray(wanted), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "dtype"), [(PUBLISHED, torch.uint8), ({"size": 9}, torch.uint8), ({"bounds": (0, 300)}, torch.float32)]
)
def test_a_stored_dataset_comes_back_whole(raw_sample, tmp_path, options, dtype):
    dataset, path = load_dataset(raw_sample, classes=[7, 1], **options), tmp_path / "digits.safetensors"
    write_dataset(dataset, path)
    again = load_dataset(path)
    assert read_tensors(path)[0]["train.images"].dtype == dtype
    assert (again.classes, again.preprocessing) == (["7", "1"], dataset.preprocessing)
    for name in SPLITS:
        assert torch.equal(getattr(again, name).images, getattr(dataset, name).images)
        assert torch.equal(getattr(again, name).labels, getattr(dataset, name).labels)


def test_a_class_is_chosen_by_its_name_before_its_position(raw_sample, tmp_path):
    write_dataset(load_dataset(raw_sample, classes=[1, 2, 3]), tmp_path / "digits.safetensors")
    assert load_dataset(tmp_path / "digits.safetensors", classes=[1, 2]).classes == ["1", "2"]


def test_a_model_is_not_taken_for_a_dataset(tmp_path):
    write_tensors(tmp_path / "mlp.safetensors", {"weight": torch.ones(2)}, {"classes": ["a", "b"]})
    with pytest.raises(ValueError, match="holds no dataset"):
        load_dataset(tmp_path / "mlp.safetensors")
