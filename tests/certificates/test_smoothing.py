"""Randomized smoothing against the one case with a closed form: a half-space, which smoothing leaves as it is."""

import pytest
import torch
from scipy import stats

import aeshield
from aeshield import MLP, PGD, Smoothed, certify, evaluate, fit


def half_space(images):
    return torch.stack([0.5 - images[:, 0], images[:, 0] - 0.5], 1)


def at(*distances):
    return torch.tensor([[0.5 + distance, 0.5] for distance in distances])


def test_radii_lie_just_under_the_true_distances_and_are_no_proof():
    model, distances = Smoothed(classifier=half_space, sigma=0.2, certifying_votes=20_000), [0.05, 0.2, 0.4, -0.1]
    found = certify(model, at(*distances), [1] * 4, [0.1])
    assert (found.method, found.proved, found.l2, found.confidence) == ("smoothing", None, None, 0.999)
    assert found.correct.tolist() == [True, True, True, False]
    gaps = torch.tensor(distances).clamp_min(0) - found.smoothed_l2
    assert ((gaps >= 0) & (gaps < 0.03)).all()


def test_a_unanimous_vote_has_clopper_and_pearsons_radius():
    radius = Smoothed(classifier=half_space, sigma=0.01).radii(at(0.4), torch.tensor([1]))
    assert radius.item() == pytest.approx(0.01 * stats.norm.ppf(0.001 ** (1 / 1000)), rel=1e-5)


def test_a_close_vote_is_rejected_as_the_binomial_test_says():
    torch.manual_seed(0)
    verdict = Smoothed(classifier=half_space, sigma=0.2)(at(*torch.linspace(0, 0.2, 30).tolist()))
    tests = [stats.binomtest(round(100 * share), 100).pvalue <= 0.001 for share in verdict.logits[:, 1].tolist()]
    assert verdict.accepted.tolist() == tests
    assert set(tests) == {False, True}


def test_an_attack_follows_its_gradient():
    model = Smoothed(classifier=half_space, sigma=0.05)
    outcomes = evaluate(model, at(0.2, 0.25), [1, 1], [0.05, 0.4], attack=PGD(steps=5), norm="l2", draws=2)
    assert [outcome.accuracy for outcome in outcomes] == [1, 0]


def test_it_trains_under_its_noise_and_is_saved(tmp_path):
    torch.manual_seed(0)
    model, images = Smoothed(classifier=MLP(image_shape=(1, 1, 2), n_classes=2), sigma=0.5), torch.rand(400, 2)
    history = fit(model, images, (images[:, 0] > 0.5).long(), epochs=20, lr=0.01)
    assert 0.4 < history.losses[-1] < 0.65  # with no noise it would be near 0
    aeshield.save(model, tmp_path / "m.safetensors")
    assert certify(aeshield.load(tmp_path / "m.safetensors"), at(0.45, -0.45), [1, 0]).smoothed_l2.min() > 0.2


def test_a_classifier_that_shares_a_draw_is_refused_and_one_of_half_precision_counts_right():
    coin = Smoothed(classifier=lambda x: torch.randn(2).expand(len(x), 2), sigma=0.25)
    with pytest.raises(ValueError, match="random"):
        certify(coin, at(0.1, 0.2), [1, 1])
    rough = Smoothed(classifier=lambda x: half_space(x).bfloat16(), sigma=0.25)
    assert rough.radii(at(*[0.15] * 100), torch.ones(100).long()).max() < 0.16
