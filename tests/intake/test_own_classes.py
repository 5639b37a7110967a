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


def one_probability():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 1), torch.nn.Sigmoid())


def test_a_class_that_breaks_the_contract_works_inside_a_saved_defense(tmp_path):
    model, images = aeshield.Own(one_probability, image_shape=(1, 2, 2), n_classes=2), torch.rand(20, 1, 2, 2)
    aeshield.save(aeshield.calibrate(model, images), tmp_path / "net")
    logits = aeshield.load(tmp_path / "net", own=[one_probability])(images).logits
    torch.testing.assert_close(logits.softmax(1)[:, 1], model.inner(images)[:, 0])


def test_a_random_array_that_would_not_be_saved_is_refused():
    def random_features():
        model = Net(2)
        model.projection = torch.randn(4, 4)
        return model

    with pytest.raises(ValueError, match=r"projection.*register_buffer"):
        aeshield.Own(random_features, image_shape=(1, 2, 2), n_classes=2)


def test_a_defense_has_the_names_and_preprocessing_of_its_classifier(saved):
    model = aeshield.load(saved[1], own=[Net])
    model.classes = ["3", "8", "9"]
    defense = aeshield.Defense(front=aeshield.QAE(n_qubits=2, n_layers=1), classifier=model)
    assert (defense.classes, defense.preprocessing) == (["3", "8", "9"], {"a": 1})
