"""No attack leaves its budget, and bad input is refused by name."""

import pytest
import torch

from aeshield.attacks import APGD, FGSM, KINDS, PGD, CarliniWagner, MomentumPGD, RandomNoise, Square, build_attack
from aeshield.core.budget import Budget
from aeshield.evaluation import evaluate, generate, gradient_signs
from tests.toy_models import SHAPE, network, own_labels

ATTACKS = [
    FGSM(),
    PGD(steps=1, step_fraction=1.0),
    PGD(steps=40, step_size=0.05),
    MomentumPGD(steps=10),
    APGD(steps=10),
    APGD(steps=10, rivals=2),
    Square(queries=30),
    RandomNoise(tries=3),
    None,
]
CASES = [(attack, norm) for attack in ATTACKS for norm in ("linf", "l2")] + [(CarliniWagner(steps=10, rounds=2), "l2")]


@pytest.mark.parametrize(("attack", "norm"), CASES, ids=str)
def test_every_iterate_stays_inside_the_budget_and_the_pixel_range(attack, norm, monkeypatch):
    monkeypatch.setattr(
        "aeshield.evaluation.masking.jumping_scores", lambda job: ()
    )  # a probe, which may look anywhere
    board = ((torch.arange(6)[:, None] + torch.arange(6)) % 2).float().view(1, *SHAPE)
    model, seen = network(), []

    def watched(images):
        seen.append(images.detach().clone())
        return model(images)

    evaluate(watched, board, model(board).argmax(dim=1), [0.1], attack=attack, norm=norm)
    iterates = torch.cat(seen)
    distances = (iterates - board).flatten(1).norm(float("inf") if norm == "linf" else 2, dim=1)
    assert 0.02 < distances.max() <= 0.1 + 1e-6
    assert 0 <= iterates.min() <= iterates.max() <= 1


@pytest.mark.parametrize(("attack", "norm"), CASES, ids=str)
def test_eps_zero_returns_the_input(attack, norm):
    images, labels = own_labels(network())
    (outcome,) = evaluate(network(), images, labels, [0], attack=attack, norm=norm, keep_images=True)
    assert torch.equal(outcome.images, images)


def test_unclipped_attacks_leave_the_pixel_range():
    images, labels = own_labels(network())
    examples = generate(network(), images, labels, attack=FGSM(), budget=Budget(0.3, clip=False))
    assert examples.min() < 0 < 1 < examples.max()
    torch.testing.assert_close((examples - images).abs(), torch.full_like(images, 0.3))


def test_l2_projection_spends_the_budget_on_pixels_that_can_move():
    around, candidate = torch.tensor([[0.0, 0.5, 0.5]]), torch.tensor([[-5.0, 3.5, 4.5]])
    torch.testing.assert_close(Budget(0.1, "l2").project(candidate, around=around), torch.tensor([[0.0, 0.56, 0.58]]))


@pytest.mark.parametrize("clip", [True, False])
def test_gradient_signs_give_fgsm_bit_for_bit(clip):
    images, labels = own_labels(network(), count=700)
    signs = gradient_signs(network(), images, labels)
    assert signs.dtype == torch.int8
    for eps in (0.01, 0.07, 0.5):
        budget = Budget(eps, clip=clip)
        examples = generate(network(), images, labels, attack=FGSM(), budget=budget)
        assert torch.equal(budget.project(images + eps * signs, around=images), examples)


def test_pgd_is_the_textbook_loop():
    model = network()
    images, labels = own_labels(model)
    point = images
    for _ in range(5):
        point = point.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(model(point), labels), point)
        point = (images + (point + 0.02 * gradient.sign() - images).clamp(-0.07, 0.07)).clamp(0, 1)
    attack = PGD(steps=5, step_size=0.02, random_start=False)
    torch.testing.assert_close(generate(model, images, labels, attack=attack, budget=Budget(0.07)), point.detach())


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (lambda images: (images > 0.5) * 255.0, "from 0 to 255"),
        (lambda images: (images > 0.5) * 4.0 - 2, "from -2 to 2"),
        (lambda images: (images > 0.5).to(torch.uint8), "uint8"),
        (lambda images: images * torch.nan, "nan"),
    ],
)
def test_images_outside_the_range_are_refused(spoil, found):
    images, labels = own_labels(network())
    with pytest.raises(ValueError, match=found):
        evaluate(network(), spoil(images), labels, [0.1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eps": [-0.1]}, "eps must be"),
        ({"norm": "l1"}, "norm must be"),
        ({"labels": torch.full((24,), 4)}, "4 classes"),
        ({"labels": torch.zeros(3, dtype=torch.long)}, r"\(3,\)"),
        ({"targets": torch.full((24,), -1)}, "targets must"),
        ({"draws": 0}, "draws"),
        ({"attack": CarliniWagner()}, "L2 attack"),
    ],
)
def test_wrong_arguments_are_refused(change, message):
    images, labels = own_labels(network())
    with pytest.raises(ValueError, match=message):
        evaluate(network(), **{"images": images, "labels": labels, "eps": [0.1]} | change)


@pytest.mark.parametrize(
    ("kind", "options", "named"),
    [(kind, {"stepz": 3}, "stepz") for kind in KINDS]
    + [
        ("pgd", {"steps": 0}, "steps: Input should be greater"),
        ("pgd", {"step_size": 0.1, "step_fraction": 0.1}, "not both"),
        ("pdg", {}, "pdg"),
    ],
)
def test_wrong_options_are_refused_by_name(kind, options, named):
    with pytest.raises(ValueError, match=named):
        build_attack(kind, options)
