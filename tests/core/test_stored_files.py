"""Files in format 1, as a release wrote them. They are never written again: every later release must read them."""

import importlib
import json
import pkgutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import aeshield
from aeshield import classifiers, defenses
from aeshield.core.files import FORMAT
from aeshield.core.model import _KINDS, Model
from aeshield.core.verdict import as_verdict
from tests.intake.test_own_classes import Net

STORED = Path(__file__).parents[1] / "data/format1"
MODELS = sorted((STORED / "models").iterdir())
IMPORTED = STORED / "imported.safetensors"
SMOOTHED = STORED / "smoothed.safetensors"
ANSWERS = safetensors.torch.load_file(STORED / "answers.safetensors")


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_stored_model_gives_the_answers_that_it_gave(path):
    model = aeshield.load(path, own=[Net])
    wanted = ANSWERS[f"{path.stem}.logits"], ANSWERS[f"{path.stem}.slack"]
    torch.testing.assert_close(tuple(as_verdict(model(ANSWERS["images"]))), wanted, rtol=0, atol=1e-5)
    assert model.classes == ["10", "no", "010"]


def test_a_stored_imported_circuit_gives_its_closed_form():
    """Normalize by 2, then RY(0.5 sin x₀ + x₁) on a wire whose probabilities are read, behind a reject rule."""
    images = torch.rand(5, 1, 1, 2)
    first, second = images.flatten(1).T / 2
    expected = torch.stack([(half := (0.5 * first.sin() + second) / 2).cos(), half.sin()], 1).square()
    torch.testing.assert_close(aeshield.load(IMPORTED)(images).logits.exp(), expected)


def test_a_stored_smoothed_network_on_thresholds_gives_the_answers_that_it_gave():
    model, wanted = aeshield.load(SMOOTHED), safetensors.torch.load_file(STORED / "smoothed_answers.safetensors")
    torch.testing.assert_close(model.classifier(ANSWERS["images"]), wanted["logits"], rtol=0, atol=1e-5)
    assert (model.sigma, model.confidence, model.config["votes"]) == (0.25, 0.99, 20)


def test_every_kind_is_stored():
    parts = [part for path in (*MODELS, IMPORTED, SMOOTHED) for part in aeshield.load(path, own=[Net]).modules()]
    for family in (classifiers, defenses):
        for module in pkgutil.iter_modules(family.__path__, f"{family.__name__}."):
            importlib.import_module(module.name)
    kinds = {kind for kind, cls in _KINDS.items() if cls.__module__.startswith("aeshield.")}
    assert {part.kind for part in parts if isinstance(part, Model)} == kinds


def test_a_stored_dataset_opens_whole():
    data = aeshield.load_dataset(STORED / "dataset.safetensors")
    whole = data.train + data.validation + data.test
    assert torch.equal(whole.images, ANSWERS["images"])
    assert [data.classes[label] for label in whole.labels] == ["10", "no", "10", "no", "10", "010"]


@pytest.mark.parametrize("read", [aeshield.load, aeshield.load_dataset])
def test_a_newer_format_is_refused(read, tmp_path):
    path = tmp_path / "newer.safetensors"
    safetensors.torch.save_file({"test.labels": torch.ones(1)}, path, {"aeshield": json.dumps({"format": FORMAT + 1})})
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        read(path)


def test_a_flipped_bit_is_refused_wherever_it_changes_an_answer(tmp_path):
    whole, path = (STORED / "models/qae_reject.safetensors").read_bytes(), tmp_path / "damaged.safetensors"
    places = [*range(0, len(whole), 7), whole.index(b"threshold") + 14]
    for place in places:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="damaged.safetensors"):  # noqa: RUF043
            aeshield.load(path)
