"""`load_dataset("mnist")`."""

import numpy as np
import pytest
import torch

from aeshield import load_dataset
from aeshield.datasets.download import KNOWN

pytestmark = pytest.mark.usefixtures("sample_as_mnist")


def test_it_is_fetched_once_and_a_damaged_copy_again(tmp_path, monkeypatch):
    first = load_dataset("mnist")
    (file,) = (tmp_path / "cache").rglob("t10k-labels*")
    file.write_bytes(b"half")
    assert torch.equal(load_dataset("MNIST").test.labels, first.test.labels)
    monkeypatch.setitem(KNOWN["mnist"], "from", [])
    assert (len(load_dataset("mnist").train), len(first.test), first.classes) == (600, 200, list("0123456789"))


def test_the_pipelines_test_images_come_first_and_its_validation_images_last(digits):
    assert torch.equal(load_dataset("mnist").test.images, (digits.test + digits.validation).images)
    assert len(load_dataset("mnist", classes=[3, 6], n_test=10).test) == 10


def test_a_path_of_that_name_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mnist").mkdir()
    np.savez("mnist/mine.npz", x=np.zeros((10, 2, 2)), y=np.arange(10) % 2)
    assert load_dataset("mnist").classes == ["0", "1"]
    assert not (tmp_path / "cache").exists()
    with pytest.raises(FileNotFoundError, match="only 'mnist', 'fashion_mnist' are known"):
        load_dataset("cifar10")
