"""A weak attack must not pass for a strong model."""

import pytest
import torch
from torch import nn

from aeshield.attacks import APGD, FGSM, PGD, CarliniWagner, MomentumPGD, RandomNoise, Square
from aeshield.attacks.objective import read_with_gradient
from aeshield.core.budget import Budget
from aeshield.evaluation import evaluate, generate
from aeshield.evaluation.goals import Goal
from tests.toy_models import SHAPE, TwoClassLinear, network, own_labels, rejecting

EPS = 0.05
SHARES = torch.tensor([0.1, 0.5, 0.9, 0.99, 1.01, 1.1, 2.0])  # each image's lead, over the most that EPS takes off
LINEAR = TwoClassLinear()


def around_the_closed_form(norm="linf", shares=SHARES):
    return LINEAR.images_with(shares * LINEAR.reach(EPS, norm))


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(
    "attack",
    [
        FGSM(),
        PGD(step_fraction=0.25),
        MomentumPGD(step_fraction=0.25),
        APGD(),
        APGD(rivals=9),
        Square(queries=2000),
        None,
    ],
    ids=str,
)
def test_a_linear_model_is_fooled_exactly_where_the_closed_form_says(attack, norm):
    shares = SHARES[SHARES != 0.99] if norm == "l2" and isinstance(attack, Square) else SHARES
    (outcome,) = evaluate(LINEAR, *around_the_closed_form(norm, shares), [EPS], attack=attack, norm=norm)
    assert outcome.correct.tolist() == (shares > 1).tolist()
    assert not outcome.warnings


@pytest.mark.parametrize("shape", [(1, 6, 6), (3, 3, 4), (36,)])
def test_square_reaches_every_pixel(shape):
    images, labels = LINEAR.images_with([5.0] * 4, shape)
    examples = generate(LINEAR, images, labels, attack=Square(queries=1200), budget=Budget(EPS))
    torch.testing.assert_close((examples - images).flatten(1), -EPS * LINEAR.w.detach().sign().expand(4, -1))


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_carlini_wagner_finds_the_nearest_example(scale):
    distances = torch.tensor([0.1, 0.3, 0.6])
    images, labels = LINEAR.images_with(distances * LINEAR.reach(1, "l2"))
    examples = generate(lambda x: scale * LINEAR(x), images, labels, attack=CarliniWagner(), budget=Budget(1, "l2"))
    assert (LINEAR.lead(examples) < 0).all()
    torch.testing.assert_close((examples - images).flatten(1).norm(dim=1), distances, rtol=0.02, atol=0)


def test_random_noise_is_a_weak_control():
    (outcome,) = evaluate(LINEAR, *LINEAR.images_with([1e-4] * 100 + [1.5] * 100), [EPS], attack=RandomNoise())
    assert 30 < outcome.correct[:100].sum() < 70
    assert outcome.correct[100:].all()


def with_gradient(spoil):
    def model(images):
        images = images.clone()
        if images.requires_grad:
            images.register_hook(spoil)
        return LINEAR(images)

    return model


USELESS_GRADIENTS = {
    "saturated logits": (lambda x: 1e4 * LINEAR(x), None),
    "vanishing": (lambda x: 1e-25 * LINEAR(x), None),
    "saturated softmax": (lambda x: (1e4 * LINEAR(x)).softmax(dim=1), "zero, NaN or missing"),
    "rounded": (lambda x: LINEAR((x * 1e4).round() / 1e4), "zero, NaN or missing"),
    "detached": (lambda x: LINEAR(x.detach()), "zero, NaN or missing"),
    "through numpy": (lambda x: LINEAR(torch.from_numpy(x.numpy())), "zero, NaN or missing"),
    "nan": (with_gradient(lambda gradient: gradient * torch.nan), "zero, NaN or missing"),
    "reversed": (with_gradient(torch.neg), "gradient-free"),
    "noise": (with_gradient(torch.randn_like), "gradient-free"),
    "half hidden": (with_gradient(lambda gradient: gradient * (torch.arange(6) < 3)), "gradient-free"),
}


@pytest.mark.parametrize("name", USELESS_GRADIENTS)
def test_the_suite_sees_through_useless_gradients(name):
    model, sign = USELESS_GRADIENTS[name]
    shares = SHARES[:4]
    (outcome,) = evaluate(model, *around_the_closed_form(shares=shares), [EPS])
    assert outcome.wrong_accepted == len(shares)
    assert sign in " ".join(outcome.warnings) if sign else not outcome.warnings


def test_vanishing_gradients_still_steer_in_l2():
    (outcome,) = evaluate(lambda x: 1e-25 * LINEAR(x), *around_the_closed_form("l2"), [EPS], attack=APGD(), norm="l2")
    assert outcome.correct.tolist() == (SHARES > 1).tolist()


def test_one_attack_warns_when_its_own_loss_saturates():
    (outcome,) = evaluate(lambda x: 1e4 * LINEAR(x), *around_the_closed_form(), [EPS], attack=FGSM())
    assert outcome.accuracy == 1
    assert "zero, NaN or missing" in outcome.warnings[0]


def test_a_rising_curve_is_reported():
    def wrong_in_a_band(images):
        distance = (LINEAR.lead(images) + LINEAR.reach(EPS)).abs() - LINEAR.reach(EPS) / 2
        return torch.stack([distance, -distance], dim=1)

    large, small = evaluate(wrong_in_a_band, *LINEAR.images_with([0.0]), [3 * EPS, EPS], attack=FGSM())
    assert (small.accuracy, small.warnings, large.accuracy) == (0, (), 1)
    assert "Accuracy rises" in large.warnings[0]


@pytest.mark.parametrize("scale", [1e-2, 1, 1e3])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_defense_that_rejects_small_margins_is_broken_where_it_can_be(norm, scale):
    reach = LINEAR.reach(EPS, norm)
    defense = rejecting(LINEAR, lambda x: scale * (LINEAR.lead(x).abs() - 0.2 * reach))
    images, labels = LINEAR.images_with(reach * torch.tensor([0.1, 0.3, 0.78, 0.82, 1.18, 1.22]))
    (outcome,) = evaluate(defense, images, labels, [EPS], norm=norm)
    assert (~outcome.correct & outcome.accepted).tolist() == [True, True, True, False, False, False]
    assert outcome.accepted.tolist() == [True, True, True, False, False, True]
    assert not outcome.warnings


@pytest.mark.parametrize("scale", [1e-2, 1, 1e3])
def test_a_defense_that_watches_other_pixels_is_broken_where_it_can_be(scale):
    defense = rejecting(lambda x: LINEAR(x[:, :1]), lambda x: scale * (0.5 - x[:, 1].mean(dim=(1, 2))))
    shares, excess = torch.tensor([0.9, 0.9, 0.9, 1.1, 1.1]), EPS * torch.tensor([-2, 0.9, 1.1, -0.9, -1.1])
    seen, labels = around_the_closed_form(shares=shares)
    images = torch.cat([seen, (0.5 + excess).view(-1, 1, 1, 1).expand(-1, *SHAPE)], dim=1)
    (outcome,) = evaluate(defense, images, labels, [EPS])
    assert (~outcome.correct & outcome.accepted).tolist() == [True, True, False, False, False]
    assert outcome.accepted.tolist() == [True, True, False, False, True]
    assert not outcome.warnings


@pytest.mark.parametrize("scale", [1e-2, 1, 1e3])
def test_a_detector_that_opposes_the_attack_is_evaded(scale):
    # The detector allows a change of squared length 0.3², which buys a lead of 0.3 |w|₂ at best.
    model = TwoClassLinear(bias=0.95 * LINEAR.reach(0.3, "l2"))
    defense = rejecting(model, lambda x: scale * (0.3**2 - (x - 0.5).flatten(1).square().sum(dim=1)))
    (outcome,) = evaluate(defense, *model.images_with([model.bias] * 8), [0.2])
    assert outcome.wrong_accepted == 8


def test_a_detector_without_gradients_is_evaded_and_reported():
    defense = rejecting(lambda x: LINEAR(x[:, :1]), lambda x: 0.5 - x[:, 1].detach().mean(dim=(1, 2)))
    seen, labels = around_the_closed_form(shares=torch.full((3,), 0.9))
    (outcome,) = evaluate(defense, torch.cat([seen, torch.full_like(seen, 0.5 + 0.9 * EPS)], dim=1), labels, [EPS])
    assert outcome.wrong_accepted == 3
    assert "zero, NaN or missing" in outcome.warnings[0]


def test_class_by_class_finds_a_far_class_that_is_easier_to_reach():
    def model(images):
        lead = LINEAR.lead(images)
        return torch.stack([0 * lead, 0.01 * lead - 0.1, -lead - 1], dim=1)

    images, labels = LINEAR.images_with([0.0])
    assert evaluate(model, images, labels, [EPS], attack=APGD(random_start=False))[0].accuracy == 1
    assert evaluate(model, images, labels, [EPS], attack=APGD(rivals=2))[0].predictions == 2
    assert evaluate(model, images, labels, [EPS])[0].predictions == 2


@pytest.mark.parametrize("attack", [PGD(), APGD(), Square(queries=500), None], ids=str)
def test_targeted_attacks_reach_their_targets(attack):
    images, labels = own_labels(network())
    targets = (labels + 1) % 4
    (outcome,) = evaluate(network(), images, labels, [0.4], attack=attack, targets=targets)
    assert torch.equal(outcome.predictions, targets)


def test_averaging_over_draws_beats_a_random_defense():
    def noisy(images):
        # The noise vanishes in value, so only the attack's gradient suffers.
        blur = ((images - images.detach()) * 6 * torch.randn_like(images)).flatten(1).sum(dim=1, keepdim=True)
        return LINEAR(images) + torch.tensor([0.5, -0.5]) * (blur + 0.01 * torch.randn_like(blur))

    images, labels = around_the_closed_form(shares=torch.full((20,), 0.7))
    (single,) = evaluate(noisy, images, labels, [EPS], attack=FGSM(), draws=1)
    (averaged,) = evaluate(noisy, images, labels, [EPS], attack=FGSM(), draws=200)
    assert (single.accuracy, averaged.accuracy) == (1, 0)
    assert "random" in single.warnings[0]
    assert not averaged.warnings


def test_the_gradient_is_that_of_the_whole_chain():
    torch.manual_seed(0)
    autoencoder = nn.Sequential(nn.Flatten(), nn.Linear(36, 5), nn.Linear(5, 36), nn.Sigmoid())
    chain = nn.Sequential(autoencoder, network()).double()
    image, row = torch.rand(1, *SHAPE, dtype=torch.float64), torch.zeros(36, dtype=torch.long)
    objective = Goal(chain, torch.tensor([1])).fooling()
    nudges = 1e-6 * torch.eye(36, dtype=torch.float64).view(36, *SHAPE)
    differences = (objective(image + nudges, row).height - objective(image - nudges, row).height) / 2e-6
    torch.testing.assert_close(read_with_gradient(objective, image, row[:1])[1].flatten(), differences.detach())
