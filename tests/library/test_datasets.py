import numpy as np
import pytest
import torch
from PIL import Image

from aeshield.datasets.idx import read_idx, select_dataset
from aeshield.datasets.store import read_dataset, write_dataset

NAMES = list("0123456789")


def pairs(split, names):
    pixels = (split.images * 255).round().byte().numpy()
    return sorted((image.tobytes(), names[label]) for image, label in zip(pixels, split.labels, strict=True))


def test_reads_the_known_first_labels_of_mnist(raw_sample):
    assert read_idx(raw_sample / "train-labels-idx1-ubyte")[:5].tolist() == [5, 0, 4, 1, 9]
    assert read_idx(raw_sample / "t10k-images-idx3-ubyte").shape == (200, 28, 28)


def test_chosen_classes_keep_their_images_and_names(raw_sample, sample_files):
    dataset = select_dataset(raw_sample, NAMES, classes=[6, 3])
    pixels, labels = sample_files["t10k-images-idx3-ubyte"][16:], sample_files["t10k-labels-idx1-ubyte"][8:]
    wanted = [(pixels[784 * i : 784 * (i + 1)], str(label)) for i, label in enumerate(labels) if label in (3, 6)]
    assert dataset.classes == ["6", "3"]
    assert pairs(dataset.validation + dataset.test, dataset.classes) == sorted(wanted)


def test_counts_size_and_seed_take_effect(raw_sample):
    first, second = (select_dataset(raw_sample, NAMES, size=8, n_train=50, n_test=100, split_seed=s) for s in (0, 1))
    assert (len(first.train), len(first.validation), len(first.test)) == (50, 20, 80)
    assert first.train.image_shape == (1, 8, 8)
    assert not torch.equal(first.test.labels, second.test.labels)


@pytest.mark.parametrize("choice", [{"n_train": 601}, {"n_test": 201}, {"validation_fraction": 0.001}])
def test_impossible_choices_are_refused_by_name(raw_sample, choice):
    with pytest.raises(ValueError, match=next(iter(choice))):
        select_dataset(raw_sample, NAMES, **choice)


@pytest.mark.parametrize("size", [32, 16])
def test_resizing_is_pillows_bilinear(digits, size):
    wanted = Image.fromarray(digits.test.images[0, 0].numpy()).resize((size, size), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(digits.test.resized((1, size, size)).images[0, 0], np.asarray(wanted), atol=1e-5)


def test_a_stored_dataset_comes_back_whole(digits, tmp_path):
    write_dataset(digits, tmp_path / "digits.safetensors")
    again = read_dataset(tmp_path / "digits.safetensors")
    assert again.classes == digits.classes
    for name in ("train", "validation", "test"):
        assert torch.equal(getattr(again, name).images, getattr(digits, name).images)
        assert torch.equal(getattr(again, name).labels, getattr(digits, name).labels)
