"""Attacks from Foolbox, ART and the user on our models, and our models in Foolbox and ART."""

import subprocess
import sys
from functools import partial

import foolbox
import pytest
import torch
from art.attacks.evasion import FastGradientMethod, ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from torch import nn

import aeshield
from aeshield.attacks import FGSM, Attack
from aeshield.core.budget import Budget
from aeshield.defenses.reject import Reject
from aeshield.evaluation import Logits, evaluate, generate, score
from tests.toy_models import SHAPE, TwoClassLinear, network, own_labels, rejecting

LINEAR, EPS = TwoClassLinear(), 0.02


def in_art(model, n_classes=2, shape=SHAPE):
    return PyTorchClassifier(model, nn.CrossEntropyLoss(), shape, n_classes, clip_values=(0, 1), device_type="cpu")


def one_step(model, images, labels, budget, targets=None):
    images.requires_grad_()
    nn.functional.cross_entropy(model(images), labels if targets is None else targets).backward()
    step = budget.eps * budget.steepest(images.grad)
    return budget.project(images + (step if targets is None else -step), around=images)


class OneStep(Attack):
    moves = 1

    def move(self, search, step):
        return search.point + search.budget.eps * search.budget.steepest(search.gradient)


ATTACKS = {
    "foolbox linf": ("linf", lambda: foolbox.attacks.LinfPGD(steps=5, rel_stepsize=0.5)),
    "foolbox l2": ("l2", lambda: foolbox.attacks.L2PGD(steps=5, rel_stepsize=0.5, random_start=False)),
    "art linf": ("linf", lambda: ProjectedGradientDescent(in_art(TwoClassLinear()), max_iter=4, verbose=False)),
    "art l2": ("l2", lambda: FastGradientMethod(in_art(TwoClassLinear()), norm=2)),
    "art class": ("l2", lambda: partial(ProjectedGradientDescent, max_iter=4)),
    "function": ("l2", lambda: one_step),
    "float64": ("linf", lambda: lambda model, x, *rest, **options: one_step(model, x.double(), *rest, **options)),
    "subclass": ("linf", OneStep),
}


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_from_elsewhere_reaches_the_closed_form_at_each_eps(name, targeted):
    norm, make = ATTACKS[name]
    images, labels = LINEAR.images_with(LINEAR.reach(EPS, norm) * torch.tensor([0.9, 1.1, 1.9, 2.1]))
    options = dict(attack=make(), norm=norm, targets=1 - labels if targeted else None)
    outcomes = evaluate(LINEAR, images, labels, [0, EPS, 2 * EPS], **options)
    assert [(outcome.correct_accepted, outcome.warnings) for outcome in outcomes] == [(4, ()), (3, ()), (1, ())]


@pytest.mark.parametrize("attack", [foolbox.attacks.FGSM(), FastGradientMethod], ids=["foolbox", "art"])
@pytest.mark.parametrize("clip", [True, False])
def test_bounds_reach_the_other_library(attack, clip):
    model = network()
    images, labels = own_labels(model)
    ours, theirs = (
        generate(lambda x: model(x / 16), 16 * images, labels, attack=each, budget=Budget(2, clip=clip, bounds=(0, 16)))
        for each in (FGSM(), attack)
    )
    torch.testing.assert_close(ours, theirs)


def test_a_seed_fixes_arts_examples_and_its_attack_is_left_as_found():
    attack = ProjectedGradientDescent(in_art(LINEAR), max_iter=1, num_random_init=1, verbose=False)
    images, labels = LINEAR.images_with([1.0, 2.0])
    first, again, other = (
        generate(LINEAR, images, labels, attack=attack, budget=Budget(EPS), seed=seed) for seed in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert (attack.eps, attack.eps_step) == (0.3, 0.1)


class Unprojected(Attack):
    def __call__(self, objective, images, budget):
        return images.sub_(LINEAR.w.sign().view(SHAPE))


@pytest.mark.parametrize(
    ("attack", "left"),
    [
        (lambda model, images, labels, budget: images.sub_(LINEAR.w.sign().view(SHAPE)), [False, True]),
        (lambda model, images, labels, budget: images * torch.nan, [True, True]),
        (Unprojected(), [False, True]),
    ],
)
def test_an_example_outside_the_budget_never_counts(attack, left):
    images, labels = LINEAR.images_with(LINEAR.reach(EPS) * torch.tensor([0.9, 1.1]))
    (outcome,) = evaluate(LINEAR, images, labels, [EPS], attack=attack)
    assert outcome.correct.tolist() == left
    assert "left its budget or the range on 2 of 2" in outcome.warnings[0]
    with pytest.warns(UserWarning, match="left its budget"):
        examples = generate(LINEAR, images, labels, attack=attack, budget=Budget(EPS))
    assert (examples - images).abs().max() <= EPS + 1e-6


@pytest.mark.parametrize(
    ("attack", "named"),
    [
        (foolbox.attacks.L2PGD(), "L2 norm"),
        (FastGradientMethod(in_art(TwoClassLinear()), norm=1), "L1 norm"),
        (FastGradientMethod(in_art(TwoClassLinear()), targeted=True), "needs targets"),
        (FastGradientMethod(in_art(TwoClassLinear(bias=-9))), "another model"),
        (lambda model, images, labels, budget: images[0], "of shape"),
        (lambda images, labels: images, "model, images, labels, budget"),
        (FGSM, r"Pass FGSM\(\)"),
        ("pgd", "attack must be"),
    ],
)
def test_a_wrong_attack_is_refused_by_name(attack, named):
    with pytest.raises((TypeError, ValueError), match=named):
        evaluate(LINEAR, *LINEAR.images_with([1.0, 2.0]), [EPS], attack=attack)


def test_an_own_attack_imports_neither_library():
    code = (
        "import sys, torch, aeshield;"
        "aeshield.evaluate(lambda x: x, torch.eye(2), [0, 1], [0.1], attack=lambda m, x, y, b: x);"
        "print({'foolbox', 'art'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


PICTURE = (1, 8, 8)


def vqc():
    return aeshield.VQC(image_shape=PICTURE, n_layers=2, n_classes=3)


def defense():
    front = aeshield.QAE(image_shape=PICTURE, n_layers=1, n_trash=1)
    return Reject(defense=aeshield.Defense(front=front, classifier=vqc()), threshold=0.5)


OURS = {
    "mlp": lambda: aeshield.MLP(image_shape=PICTURE, n_classes=3),
    "cnn": lambda: aeshield.CNN(image_shape=PICTURE, n_classes=3),
    "vqc": vqc,
    "defense": defense,
}


@pytest.mark.parametrize("name", OURS)
def test_our_models_get_our_examples_in_foolbox_and_art(name, tmp_path):
    torch.manual_seed(0)
    fresh = OURS[name]().eval()
    aeshield.save(fresh, tmp_path / "model.safetensors")
    images, labels = torch.rand(6, *PICTURE), torch.arange(6) % 3
    ours = generate(fresh, images, labels, attack=FGSM(), budget=Budget(0.1))
    for model in (fresh, aeshield.load(tmp_path / "model.safetensors")):
        module = Logits(model) if name == "defense" else model
        in_foolbox = foolbox.PyTorchModel(module, bounds=(0, 1), device="cpu")
        torch.testing.assert_close(foolbox.attacks.FGSM()(in_foolbox, images, labels, epsilons=0.1)[1], ours)
        from_art = FastGradientMethod(in_art(module, 3, PICTURE), eps=0.1).generate(images.numpy(), labels.numpy())
        torch.testing.assert_close(torch.from_numpy(from_art), ours)


def test_with_a_reject_class_foolboxs_accuracy_is_ours():
    model = network()
    images, labels = own_labels(model)
    guarded = rejecting(model, lambda x: x.mean(dim=(1, 2, 3)) - 0.5)
    in_foolbox = foolbox.PyTorchModel(Logits(guarded, reject_class=True), bounds=(0, 1), device="cpu")
    assert 0 < score(guarded, images, labels).accuracy < 1
    assert foolbox.accuracy(in_foolbox, images, labels) == pytest.approx(score(guarded, images, labels).accuracy)
