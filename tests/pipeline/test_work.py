import time
from pathlib import Path

import pytest
import torch

from aeshield import FGSM, MLP, PGD, VQC, Budget, fit
from aeshield.evaluation import generate
from aeshield.evaluation.generation import generate_each
from aeshield.pipeline.files import read_json
from aeshield.pipeline.params.tables import Attack
from aeshield.pipeline.work import preparing
from aeshield.pipeline.work.attacking import make_set
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.blind import deal, score_set, unpack_set
from aeshield.pipeline.work.signs import noisy_training_set


class OneModel(Bench):
    """A bench that holds its model, images and adversarial set in memory."""

    def __init__(self, model, images, folder=Path(), **attack):
        self.model, self.images, self.folder, self.dataset, self.seed = model, images, folder, "digits", 0
        self.attack, self.features = Attack(**attack).settings(), None
        make_set(self, self.attack)

    def split(self, name, image_shape=None):
        return self.images.resized(image_shape)

    def load(self, role):
        return self.model

    def write_set(self, made):
        self.made = made

    def read_set(self, role):
        return self.made

    def examples(self, clean):
        return {eps: images for eps, images, _ in unpack_set(self, "examples", self.attack, clean)}


@pytest.fixture(scope="module")
def mlp(digits):
    torch.manual_seed(0)
    model = MLP(image_shape=(1, 28, 28), n_classes=10)
    fit(model, digits.train.images, digits.train.labels, epochs=5)
    return model


@pytest.mark.parametrize("clip", [True, False])
@pytest.mark.parametrize("labels", ["given", "predicted"])
def test_stored_signs_give_fgsms_own_examples(mlp, digits, clip, labels):
    clean = digits.test
    bench = OneModel(mlp, clean, kind="fgsm", eps=[0.03, 0.3], labels=labels, clip=clip)
    aimed = clean.labels if labels == "given" else mlp(clean.images).argmax(1)
    assert bench.made.stored.dtype == torch.int8
    for eps, images in bench.examples(clean.images).items():
        assert torch.equal(images, generate(mlp, clean.images, aimed, attack=FGSM(), budget=Budget(eps, clip=clip)))


@pytest.mark.parametrize("clip", [True, False])
@pytest.mark.parametrize("side", [28, 32])
def test_examples_keep_their_budget_also_for_a_classifier_of_another_size(mlp, digits, clip, side):
    bench = OneModel(mlp, digits.test[:20], kind="pgd", eps=[0.05, 0.3], clip=clip)
    clean = bench.split("test", (1, side, side)).images
    for eps, images in bench.examples(clean).items():
        assert (images - clean).abs().max() == pytest.approx(eps, abs=1e-6)
        assert (images.min() < 0 or images.max() > 1) != clip


def test_the_noisy_set_is_all_clean_images_then_half_at_each_eps():
    clean, signs = torch.tensor([0.0, 0.9, 0.25, 0.75]), torch.tensor([1, 1, -1, -1], dtype=torch.int8)
    assert noisy_training_set(clean, signs, [0.25, 0.5]).tolist() == [*clean.tolist(), 0.25, 1, 0, 0.25]


def test_the_mixed_set_has_800_clean_images_and_600_of_each_kind():
    hands = deal(8000, 12, 0.1, seed=0)
    assert [len(hand) for hand in hands] == [600] * 12
    assert len(torch.cat(hands).unique()) == 7200


@pytest.mark.parametrize("shots", [100, None])
def test_each_budget_of_a_sweep_gets_the_examples_that_it_would_alone(shots):
    model, images = VQC(n_qubits=4, n_layers=2, n_classes=3, shots=shots), torch.rand(20, 1, 4, 4)
    given, attack = (model, images, torch.arange(20) % 3), PGD(steps=8, step_size=0.02)
    budgets = [Budget(0.05), Budget(0.1), Budget(0.1, "l2")]
    for budget, (examples, _) in zip(budgets, generate_each(*given, attack=attack, budgets=budgets), strict=True):
        assert torch.equal(examples, generate(*given, attack=attack, budget=budget))


def brighten(model, images, labels, budget):
    return (images + 0.1).clamp(0, 1)


def test_a_blind_attack_that_leaves_its_budget_is_noted_beside_its_results(mlp, digits, tmp_path):
    bench = OneModel(mlp, digits.test[:20], tmp_path, target=f"{__name__}:brighten", eps=[0.05, 0.2])
    score_set(bench, dict(classifier="mlp", defense="none", threat="black_box", attack="brighten"), bench.attack)
    (row,) = read_json(tmp_path / "scores.json")["warnings"]
    assert row["eps"] == 0.05
    assert "left its budget" in row["warning"]


def test_preparing_fails_if_the_data_is_swapped_for_an_older_file_meanwhile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for file in ("old.csv", "data/a.csv"):
        (tmp_path / file).write_text(file)

    def swap(path):
        time.sleep(0.02)
        (tmp_path / "old.csv").replace("data/a.csv")

    monkeypatch.setattr(preparing, "load_dataset", swap)
    with pytest.raises(ValueError, match=r"changed while this stage ran"):
        preparing.prepare("mine", {"path": "data"})
