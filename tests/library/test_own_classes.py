"""Saving and loading a user's class, which no file can make us import."""

import sys

import pytest
import torch

import aeshield
from aeshield.core.files import read_tensors, write_tensors


class Net(torch.nn.Module):
    def __init__(self, n_classes, width=3):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, width), torch.nn.Linear(width, n_classes))

    def forward(self, images):
        return self.layers(images.flatten(1))


@pytest.fixture
def saved(tmp_path):
    model = aeshield.Own(Net, image_shape=(1, 2, 2), n_classes=3, options={"width": 5})
    aeshield.save(aeshield.calibrate(model, torch.rand(20, 1, 2, 2)), tmp_path / "net", preprocessing={"a": 1})
    return model, tmp_path / "net"


def test_a_passed_class_gives_the_same_answers(saved):
    model, path = saved
    loaded, images = aeshield.load(path, own=[Net]), torch.rand(5, 1, 2, 2)
    assert torch.equal(loaded(images).logits, model(images))
    assert (loaded.image_shape, loaded.preprocessing) == ((1, 2, 2), {"a": 1})


@pytest.mark.parametrize("own", [[], [Net]])
def test_what_a_file_names_is_never_imported(saved, tmp_path, monkeypatch, own):
    (tmp_path / "planted.py").write_text("class Trap: pass")
    monkeypatch.syspath_prepend(tmp_path)
    tensors, header = read_tensors(saved[1])
    header["model"]["parts"]["defense"]["options"]["target"] = "planted:Trap"
    write_tensors(saved[1], tensors, header)
    with pytest.raises(ValueError, match=r"planted:Trap.*own="):
        aeshield.load(saved[1], own=own)
    assert "planted" not in sys.modules


def test_a_plain_module_is_told_how_to_be_saved(tmp_path):
    with pytest.raises(ValueError, match=r"aeshield\.Own"):
        aeshield.save(Net(2), tmp_path / "net")
