"""The number is what happened."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from torch import nn

from aeshield.attacks import APGD, FGSM, PGD
from aeshield.core.budget import Budget
from aeshield.core.intervals import wilson_interval
from aeshield.core.verdict import Verdict
from aeshield.evaluation import evaluate, generate, risk_coverage_curve, roc_curve, score
from aeshield.evaluation.goals import Goal
from aeshield.evaluation.record import Record
from tests.toy_models import TwoClassLinear, network, own_labels, rejecting


def scripted(rows):
    """Score a model that answers with the given (logit 0, logit 1, slack) rows, on images of class 0."""
    table = torch.tensor(rows)
    return score(lambda x: Verdict(x[:, :2], x[:, 2]), table, torch.zeros(len(table), dtype=torch.long))


def test_the_four_counts():
    outcome = scripted([[1.0, 0, 0]] + [[1.0, 0, -1]] * 2 + [[0.0, 1, 1]] * 3 + [[0.0, 1, -1]] * 4)
    assert list(outcome.counts.values()) == [1, 2, 3, 4]
    assert (outcome.accuracy, outcome.fooled_rate, outcome.rejection_rate) == (0.1, 0.3, 0.6)


def test_nan_is_never_a_class():
    outcome = scripted([[torch.nan, 0, 1], [1, torch.nan, 1], [1, 0, torch.nan]])
    assert outcome.predictions.tolist() == [-1, -1, 0]
    assert outcome.correct_accepted == 0
    assert "NaN for 3 images" in outcome.warnings[0]


def test_the_worst_case_is_taken_image_by_image():
    model = TwoClassLinear()
    images, labels = model.images_with([1.0] * 4)
    record = Record(Goal(model, labels), Goal.fooling, images)
    for leads in ([-1.0, -1, 1, 1], [1.0, -1, -1, 1]):
        record.offer_(torch.arange(4), model.images_with(leads)[0])
    assert score(model, record.examples, labels).correct.tolist() == [False, False, False, True]


@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_saved_examples_get_the_same_verdicts_again(batch_size):
    model = network()
    images, labels = own_labels(model, count=100)
    defense = rejecting(model, lambda x: model(x).amax(dim=1) - 0.2)
    (outcome,) = evaluate(defense, images, labels, [0.03], keep_images=True)
    again = score(defense, outcome.images, labels, batch_size=batch_size)
    assert 0 < outcome.correct_accepted < 100
    assert torch.equal(again.predictions, outcome.predictions)
    assert torch.equal(again.accepted, outcome.accepted)


def test_rejecting_everything_is_not_robustness():
    model = network()
    for outcome in evaluate(rejecting(model, lambda x: -torch.ones(len(x))), *own_labels(model), [0, 0.1]):
        assert (outcome.accuracy, outcome.rejection_rate) == (0, 1)


def test_a_model_is_scored_as_deployed_and_left_as_found():
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(0.5), network())
    model[2].eval()
    model[2][1].bias.requires_grad_(False)
    images, labels = own_labels(copy.deepcopy(model).eval())
    before, original, stream = copy.deepcopy(model), images.clone(), torch.get_rng_state()

    clean, attacked = evaluate(model, images, labels, [0, 0.3])

    assert (clean.accuracy, attacked.accuracy, attacked.warnings) == (1, 0, ())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [module.training for module in model.modules()] == [module.training for module in before.modules()]
    assert [(p.requires_grad, p.grad) for p in model.parameters()] == [
        (p.requires_grad, None) for p in before.parameters()
    ]
    assert torch.equal(images, original)
    assert torch.equal(torch.get_rng_state(), stream)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_gradient_mode_does_not_weaken_the_attack(mode):
    model = network()
    with mode():
        (outcome,) = evaluate(model, *own_labels(model), [0.3], attack=PGD())
    assert (outcome.accuracy, outcome.warnings) == (0, ())


def test_a_model_that_changes_its_input_in_place_spoils_nothing():
    model = network()
    images, labels = own_labels(lambda x: model(x - 0.5))
    original = images.clone()
    expected = evaluate(lambda x: model(x - 0.5), images, labels, [0, 0.05], attack=PGD())
    found = evaluate(lambda x: model(x.sub_(0.5)), images, labels, [0, 0.05], attack=PGD())
    assert [outcome.counts for outcome in found] == [outcome.counts for outcome in expected]
    assert torch.equal(images, original)


def test_the_suite_spends_nothing_on_images_broken_at_a_smaller_eps():
    model, sizes = TwoClassLinear(), []

    def counted(images):
        sizes.append(len(images))
        return model(images)

    images, labels = model.images_with([0.1] * 5)
    evaluate(counted, images, labels, [0.1])
    alone = sum(sizes)
    evaluate(counted, images, labels, [0.2, 0.1])
    assert sum(sizes) - 2 * alone == len(images)  # only the scoring of the second outcome


def test_a_seed_fixes_the_examples():
    images, labels = own_labels(network())
    first, again, other = (
        generate(network(), images, labels, attack=PGD(steps=1, step_fraction=0.1), budget=Budget(0.1), seed=seed)
        for seed in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("attack", [FGSM(), APGD(steps=10)], ids=str)
def test_transfer_scores_the_sources_examples_on_the_target(attack):
    source, target = network(seed=1), network()
    images, labels = own_labels(target)
    (outcome,) = evaluate(target, images, labels, [0.1], attack=attack, source=source, keep_images=True)
    assert torch.equal(outcome.images, generate(source, images, labels, attack=attack, budget=Budget(0.1)))
    assert torch.equal(outcome.predictions, target(outcome.images).argmax(dim=1))


@pytest.mark.parametrize("attack", [FGSM(), None], ids=str)
def test_no_images(attack):
    (outcome,) = evaluate(network(), *own_labels(network(), count=0), [0.1], attack=attack)
    assert outcome.total == 0


def test_curves_over_the_threshold():
    outcome = scripted([[0.0, 1, -2], [1.0, 0, 0.5], [0.0, 1, 0.5], [1.0, 0, 3]])
    roc, risk = roc_curve(outcome), risk_coverage_curve(outcome)
    np.testing.assert_allclose(roc, [[-2, 0.5, 3, np.inf], [0, 0, 0.5, 1], [0, 0.5, 1, 1]])
    np.testing.assert_allclose(risk, [[-2, 0.5, 3], [1, 0.75, 0.25], [0.5, 1 / 3, 0]])
    assert roc.area == 0.875


@pytest.mark.parametrize(("hits", "total"), [(0, 250), (17, 250), (250, 250), (1, 2)])
def test_wilson_interval_matches_scipy(hits, total):
    assert wilson_interval(hits, total) == pytest.approx(binomtest(hits, total).proportion_ci(method="wilson"))


def test_evaluation_imports_nothing_heavy():
    code = "import sys, aeshield.evaluation; print({'numba', 'scipy', 'aeshield.quantum'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
