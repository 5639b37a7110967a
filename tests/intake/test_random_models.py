"""A random model is seen, seeded, attacked on average, and scored one draw an image."""

import random
from types import ModuleType

import numpy as np
import pytest
import torch
from torch import nn

from aeshield import FGSM, VQC, calibrate, evaluate, fit
from aeshield.core.intervals import wilson_interval
from aeshield.evaluation import score
from aeshield.intake.job import admit
from tests.toy_models import TwoClassLinear

LINEAR = TwoClassLinear().requires_grad_(False)
IMAGES, LABELS = LINEAR.images_with([1.0] * 200)
SHARED = np.random.default_rng(0)


class Holding(nn.Module):
    def __init__(self, generator, draw):
        super().__init__()
        self.generator, self.draw = generator, draw

    def forward(self, images):
        return self.draw(self.generator)


DRAWS = {
    "torch": lambda: torch.rand(()).item(),
    "numpy": np.random.rand,
    "random": random.random,
    "a global generator": lambda: SHARED.random(),
    "numpy's generator": (lambda held: lambda: held(None))(Holding(np.random.default_rng(), lambda own: own.random())),
    "numpy's old generator": np.random.RandomState().rand,
    "torch's generator": (lambda held: lambda: held(None))(
        Holding(torch.Generator(), lambda own: torch.rand((), generator=own))
    ),
    "python's generator": random.Random().random,
}


def wrong_with(chance, draw):
    """One draw for the whole batch, as torchvision's transforms take it."""
    return lambda images: -LINEAR(images) if draw() < chance else LINEAR(images)


@pytest.mark.parametrize("name", DRAWS)
def test_randomness_is_seen_however_rare(name):
    assert admit(wrong_with(1e-9, DRAWS[name]), IMAGES).is_random


@pytest.mark.parametrize("name", DRAWS)
def test_the_seed_fixes_every_generator_and_leaves_the_callers_alone(name):
    model, states = (
        wrong_with(0.5, DRAWS[name]),
        (random.getstate(), np.random.get_state()[1].tolist(), SHARED.bit_generator.state),
    )
    first, again, other = (evaluate(model, IMAGES, LABELS, 0, seed=seed)[0].correct for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), SHARED.bit_generator.state)


def test_a_generator_that_is_out_of_reach_is_seen_by_the_answers():
    assert admit(wrong_with(0.5, lambda: np.random.default_rng().random()), IMAGES).is_random


def test_fixed_models_are_not_called_random():
    def seeding_itself(images):
        torch.manual_seed(0)
        return LINEAR(images + 0.01 * torch.randn(images.shape[1:]))

    assert not admit(seeding_itself, IMAGES).is_random
    deep, images = VQC(n_qubits=6, n_layers=400, n_classes=3, logit_scale=60), torch.rand(64, 1, 8, 8)
    assert not admit(lambda x: deep(x), images).is_random
    assert not admit(deep, images).is_random
    assert admit(VQC(n_qubits=6, n_layers=1, n_classes=3, shots=10**12), images).is_random


@pytest.mark.parametrize("chance", [0.02, 0.3])
def test_the_interval_holds_the_true_accuracy(chance):
    outcomes = (evaluate(wrong_with(chance, np.random.rand), IMAGES, LABELS, 0, seed=seed)[0] for seed in range(40))
    intervals = [wilson_interval(outcome.correct_accepted, outcome.total) for outcome in outcomes]
    assert sum(low <= 1 - chance <= high for low, high in intervals) >= 35


def test_score_and_calibrate_take_a_draw_for_each_image_too():
    torch.manual_seed(0)
    assert 0.6 < score(wrong_with(0.3, random.random), IMAGES, LABELS).accuracy < 0.8
    rejecting = calibrate(lambda x: LINEAR(x) * random.random(), IMAGES, coverage=0.8)
    assert 0.1 < score(rejecting, IMAGES, LABELS).rejection_rate < 0.3


def test_by_default_the_attack_meets_every_branch():
    """Each branch reads its own channel, so one draw's gradient leaves the other branch whole."""
    half, labels = LINEAR.images_with([0.9 * LINEAR.reach(0.05)] * 100)
    images = torch.cat([half, half], dim=1)

    def model(x):
        return LINEAR(x[:, random.randrange(2)])

    assert 0.35 < evaluate(model, images, labels, 0.05, attack=FGSM(), draws=1)[0].accuracy < 0.65
    for attack in (FGSM(), None):
        (outcome,) = evaluate(model, images, labels, 0.05, attack=attack)
        assert (outcome.accuracy, outcome.warnings) == (0, ())


class Shifting(nn.Module):
    generator = np.random.default_rng()

    def forward(self, images):
        return LINEAR(images) + self.shift()

    def shift(self):
        return self.generator.random() < 1e-9


class ShiftingByAGlobal(Shifting):
    generator = None

    def shift(self):
        return sum([SHARED.random() < 1e-9 for _ in range(2)])


HELPERS = ModuleType("helpers")
HELPERS.generator = np.random.default_rng()


@pytest.mark.parametrize(
    "model", [Shifting(), ShiftingByAGlobal(), lambda images: LINEAR(images) + (HELPERS.generator.random() < 1e-9)]
)
def test_a_generator_is_found_in_a_class_a_helper_or_a_module(model):
    assert admit(model, IMAGES).is_random


def test_noise_that_is_fixed_to_the_row_is_refused():
    def seeding_itself(images):
        return LINEAR(images + 0.25 * torch.randn(images.shape, generator=torch.Generator().manual_seed(0)))

    with pytest.raises(ValueError, match="on its place there"):
        evaluate(seeding_itself, IMAGES, LABELS, 0.1)


def test_validation_takes_a_draw_for_each_image():
    class Fickle(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(()))

        def forward(self, images):
            return self.scale * LINEAR(images) * random.choice([1, -1])

    history = fit(Fickle(), IMAGES, LABELS, epochs=4, lr=1e-9, validation=(IMAGES, LABELS))
    assert all(0.35 < accuracy < 0.65 for accuracy in history.accuracies)
