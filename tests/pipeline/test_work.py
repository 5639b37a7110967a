from pathlib import Path

import pandas as pd
import pytest
import torch
from scipy.stats import binomtest

from aeshield import FGSM, MLP, PGD, VQC, Budget, fit
from aeshield.evaluation import generate
from aeshield.evaluation.generation import generate_each
from aeshield.pipeline.files import read_json
from aeshield.pipeline.params.tables import Attack
from aeshield.pipeline.work.attacking import make_set
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.blind import score_set, unpack_set
from aeshield.pipeline.work.mixed import deal
from aeshield.pipeline.work.signs import noisy_training_set
from aeshield.report.tables import COUNTS, KEY, mean_retained, paper_scores, percentages, with_intervals


class OneModel(Bench):
    """A bench that holds its model, images and adversarial set in memory."""

    def __init__(self, model, images, folder=Path(), **attack):
        self.model, self.images, self.folder, self.dataset, self.seed = model, images, folder, "digits", 0
        self.attack = Attack(**attack).settings()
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


def rates(*rows):
    shared = {"dataset": "d", "threat": "semi_white", "source": "s", "attack": "fgsm", "norm": "linf"}
    columns = ["seed", "classifier", "defense", "eps", *COUNTS]
    return percentages(pd.DataFrame(rows, columns=columns).assign(**shared)[[*KEY, *COUNTS]])


def test_retained_accuracy_is_over_what_each_seeds_target_got_right():
    table = rates(
        (0, "mlp", "none", 0, 80, 0, 20, 0),
        (0, "mlp", "pca", 0, 1, 0, 99, 0),
        (0, "mlp", "pca", 0.1, 88, 0, 12, 0),
        (0, "mlp", "pca", 0.2, 40, 0, 60, 0),
        (1, "mlp", "none", 0, 50, 0, 50, 0),
        (1, "mlp", "pca", 0.1, 30, 0, 70, 0),
        (1, "mlp", "pca", 0.2, 30, 0, 70, 0),
    )
    (row,) = mean_retained(table).itertuples()
    assert (row.mean_retained, row.sd) == pytest.approx((70, 200**0.5))


def test_the_published_counts_give_the_published_score_and_an_honest_accuracy():
    table = rates((0, "vqc100", "qae_plus", 0.3, 494, 1252, 503, 5751))
    (row,) = paper_scores(table).itertuples()
    assert (row.score, row.accuracy) == pytest.approx((78.06, 6.175), abs=0.005)
    (row,) = with_intervals(table, ["defense"], "accuracy").itertuples()
    assert (row.low / 100, row.high / 100) == pytest.approx(binomtest(494, 8000).proportion_ci(method="wilson"))


@pytest.mark.parametrize("name", ["pgd", "pgd_unclipped"])
@pytest.mark.parametrize(
    ("eps", "options", "gradients"),
    [
        ([0.01, 0.05, 0.055, 0.1, 0.2, 0.3], {}, 8 + 7 + 5 + 5 + 2),
        ([0.1, 0.05], {}, 16),
        ([0.05, 0.1], {"random_start": True}, 16),
        ([0.05, 0.1], {"step_size": None}, 16),
    ],
)
def test_budgets_share_pgds_first_steps_and_keep_their_own_examples(mlp, digits, name, eps, options, gradients):
    attack, clean = PGD(**{"steps": 8, "step_size": 0.02, "random_start": False} | options), digits.test[:20]
    budgets, batches = [Budget(size, clip=name == "pgd") for size in eps], []
    with mlp.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0]))):
        made = list(generate_each(mlp, clean.images, clean.labels, attack=attack, budgets=budgets))
    assert batches.count(len(clean)) == gradients + 1  # a model with a hook is watched for randomness
    for budget, (examples, _) in zip(budgets, made, strict=True):
        torch.testing.assert_close(examples, generate(mlp, clean.images, clean.labels, attack=attack, budget=budget))


@pytest.mark.parametrize(("shots", "second"), [(100, Budget(0.1)), (None, Budget(0.1, "l2"))])
def test_random_models_and_unlike_budgets_share_no_steps(shots, second):
    model, images = VQC(n_qubits=4, n_layers=2, n_classes=3, shots=shots), torch.rand(20, 1, 4, 4)
    given, attack = (model, images, torch.arange(20) % 3), PGD(steps=8, step_size=0.02, random_start=False)
    budgets = [Budget(0.05), second]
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
