from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch
from scipy.stats import binomtest

from aeshield import FGSM, MLP, PGD, VQC, Budget, fit
from aeshield.evaluation import generate
from aeshield.evaluation.generation import generate_each
from aeshield.params import AttackRecipe, load_params
from aeshield.report.tables import COUNTS, KEY, mean_retained, paper_scores, percentages, with_intervals
from aeshield.studies.adversarial import make_set, unpack_set
from aeshield.studies.mixed import MixedSet
from aeshield.studies.records import Records
from aeshield.studies.signs import noisy_training_set
from aeshield.studies.transfer import score_transfer

PARAMS = load_params(Path(__file__).parents[2] / "params.yaml")


@pytest.fixture(scope="module")
def mlp(digits):
    torch.manual_seed(0)
    model = MLP(image_shape=(1, 28, 28), n_classes=10)
    fit(model, digits.train.images, digits.train.labels, epochs=5)
    return model


@pytest.mark.parametrize("name", ["fgsm", "fgsm_unclipped"])
@pytest.mark.parametrize("labels", ["given", "predicted"])
def test_stored_signs_give_fgsms_own_examples(mlp, digits, name, labels):
    recipe, clean = AttackRecipe(kind="fgsm", eps=[0.03, 0.3], labels=labels), digits.test
    aimed = clean.labels if labels == "given" else mlp(clean.images).argmax(1)
    stored = make_set(mlp, clean, name, recipe, seed=0)
    assert stored.stored.dtype == torch.int8
    for eps, images, _ in unpack_set(stored, clean.images, name, recipe):
        budget = Budget(eps, clip=name == "fgsm")
        assert torch.equal(images, generate(mlp, clean.images, aimed, attack=FGSM(), budget=budget))


@pytest.mark.parametrize("name", ["pgd", "pgd_unclipped"])
def test_only_an_unclipped_name_leaves_the_pixel_range(mlp, digits, name):
    recipe, clean = PARAMS.study2.attacks[name], digits.test[:20]
    for eps, images, _ in unpack_set(make_set(mlp, clean, name, recipe, seed=0), clean.images, name, recipe):
        assert (images - clean.images).abs().max() == pytest.approx(eps, abs=1e-6)
        assert (images.min() < 0 or images.max() > 1) == (name == "pgd_unclipped")


def test_the_noisy_set_is_all_clean_images_then_half_at_each_eps():
    clean, signs = torch.tensor([0.0, 0.9, 0.25, 0.75]), torch.tensor([1, 1, -1, -1], dtype=torch.int8)
    assert noisy_training_set(clean, signs, [0.25, 0.5]).tolist() == [*clean.tolist(), 0.25, 1, 0, 0.25]


def test_the_mixed_set_has_800_clean_images_and_600_of_each_kind():
    mixed = MixedSet(torch.zeros(8000), PARAMS.study2, seed=0)
    offers = [(name, eps) for name, recipe in PARAMS.study2.attacks.items() for eps in recipe.eps]
    for mark, (name, eps) in enumerate(offers, 1):
        mixed.offer(name, eps, torch.full((8000,), float(mark)))
    wanted = {mark: 600 for mark, (name, _) in enumerate(offers, 1) if name.endswith("_unclipped")}
    assert Counter(mixed.images.tolist()) == {0: 800, **wanted}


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


def test_a_blind_attack_that_leaves_its_budget_is_noted_beside_its_results(mlp, digits):
    recipe, clean = AttackRecipe(target="test_studies:brighten", eps=[0.05, 0.2]), digits.test[:20]
    records = Records(classifier="mlp")
    score_transfer(records, mlp, clean, {"mlp": make_set(mlp, clean, "transfer", recipe, seed=0)}, recipe)
    (row,) = records.tables["warnings"]
    assert row["eps"] == 0.05
    assert "left its budget" in row["warning"]
