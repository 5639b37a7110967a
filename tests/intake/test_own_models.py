"""Models as people really write them reach the closed form, or are refused by name."""

import copy
import io
import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from aeshield.attacks import FGSM, PGD, CarliniWagner, Square
from aeshield.core.budget import Budget
from aeshield.core.verdict import Verdict
from aeshield.evaluation import adapt, evaluate, generate, score
from tests.toy_models import SHAPE, TwoClassLinear, network, own_labels, rejecting

LINEAR, EPS = TwoClassLinear().requires_grad_(False), 0.02
W = LINEAR.w.detach()
IMAGES, LABELS = LINEAR.images_with(LINEAR.reach(EPS) * torch.tensor([-0.5, 0.3, 0.8, 1.1, 1.3]))
CLEAN, ATTACKED = [False, True, True, True, True], [False, False, False, True, True]


def pair(lead):
    return torch.stack([lead, -lead], dim=-1) / 2


def in_numpy(images):
    lead = (images.astype(np.float64).reshape(len(images), -1) - 0.5) @ W.numpy()
    return np.stack([lead, -lead], axis=1)


ODD = {
    "flat": lambda x: pair((x - 0.5) @ W),
    "double": lambda x: pair((x.flatten(1) - 0.5) @ W.double()),
    "single image": lambda x: pair((x.flatten() - 0.5) @ W),
    "batch of 1 only": lambda x: LINEAR(x.view(1, -1)),
    "squeezes its output": lambda x: LINEAR(x).squeeze(),
    "squeezes, then fails": lambda x: LINEAR(x).squeeze().log_softmax(dim=1),
    "single logit": lambda x: -LINEAR.lead(x),
    "single logit in a column": lambda x: -LINEAR.lead(x)[:, None],
    "single logit, squeezed": lambda x: -LINEAR.lead(x).squeeze(),
    "single probability": lambda x: torch.sigmoid(-LINEAR.lead(x)),
    "probabilities": lambda x: LINEAR(x).softmax(dim=1),
    "logits and features": lambda x: (LINEAR(x), x.flatten(1)),
    "logits and None": lambda x: (LINEAR(x), None),
    "object": lambda x: SimpleNamespace(logits=LINEAR(x)),
    "mapping": lambda x: {"logits": LINEAR(x)},
    "pooled": lambda x: LINEAR(x)[:, :, None, None],
}


@pytest.mark.parametrize("name", ODD)
def test_an_odd_model_reaches_the_closed_form(name):
    clean, attacked = evaluate(ODD[name], IMAGES, LABELS, [0, EPS], attack=FGSM())
    assert (clean.correct.tolist(), attacked.correct.tolist(), attacked.warnings) == (CLEAN, ATTACKED, ())
    for batch_size in (1, 2):
        assert score(ODD[name], IMAGES, LABELS, batch_size=batch_size).correct.tolist() == CLEAN
    assert score(ODD[name], IMAGES[:0], LABELS[:0]).total == 0


@pytest.mark.parametrize("name", ["single image", "squeezes, then fails", "single probability"])
def test_the_suite_takes_odd_models(name):
    assert evaluate(ODD[name], IMAGES, LABELS, [EPS])[0].correct.tolist() == ATTACKED


def test_a_single_logit_that_happens_to_lie_in_the_unit_range_is_no_probability():
    images, labels = LINEAR.images_with([-0.1, -0.3, -0.9])
    assert score(ODD["single logit"], images, labels).predictions.tolist() == [1, 1, 1]


def test_probabilities_get_the_examples_of_their_logits():
    model = network()
    images, labels = own_labels(model)
    ours, theirs = (
        generate(each, images, labels, attack=FGSM(), budget=Budget(0.5, "l2"))
        for each in (model, lambda x: model(x).softmax(dim=1))
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_numpy_in_and_out():
    images, labels = IMAGES.double().numpy()[::-1], LABELS.numpy().astype(np.uint8)
    (outcome,) = evaluate(in_numpy, images, labels, [EPS], attack=Square(queries=400))
    assert outcome.correct.tolist() == ATTACKED[::-1]
    assert "zero, NaN or missing" in evaluate(in_numpy, images, labels, [EPS], attack=FGSM())[0].warnings[0]
    assert evaluate(LINEAR, images, labels, [EPS], attack=FGSM())[0].correct.tolist() == ATTACKED[::-1]


def test_a_scikit_learn_estimator():
    from sklearn.linear_model import LogisticRegression

    estimator = LogisticRegression()
    estimator.classes_, estimator.coef_, estimator.intercept_ = (
        np.arange(2),
        -W.numpy()[None],
        W.sum()[None].numpy() / 2,
    )
    (outcome,) = evaluate(estimator.predict_proba, IMAGES, LABELS, [EPS], attack=Square(queries=400))
    assert outcome.correct.tolist() == ATTACKED
    with pytest.raises(ValueError, match="returns classes"):
        score(estimator.predict, IMAGES, LABELS)
    assert score(estimator, IMAGES, LABELS).correct.tolist() == CLEAN
    with pytest.raises(TypeError, match="predict_proba"):
        score(LogisticRegression, IMAGES, LABELS)


def test_a_pennylane_layer():
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=2))
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, wires=[0, 1], rotation="Y")
        qml.RZ(weights, wires=0)
        return [qml.expval(qml.Z(wire)) for wire in (0, 1)]

    # Logit c is cos(angle c), so the smaller angle wins, until eps is half their distance.
    angles = torch.tensor([[1.0, 1.1], [1.0, 1.19], [1.0, 1.21], [2.0, 3.0]]).view(4, 1, 1, 2)
    layer = qml.qnn.TorchLayer(circuit, {"weights": ()})
    (outcome,) = evaluate(layer, angles, [0] * 4, [0.1], attack=FGSM(), bounds=(0, math.pi))
    assert outcome.correct.tolist() == [False, False, True, True]


def test_a_model_that_keeps_the_contract_is_passed_on_itself():
    defense = rejecting(LINEAR, LINEAR.lead)
    for model in (LINEAR, defense, lambda x: LINEAR(x + torch.randn_like(x))):
        assert adapt(model, IMAGES) is model


def test_an_adapted_module_shares_its_weights_and_an_adapted_defense_keeps_its_slack():
    layer = nn.Linear(36, 1)
    adapt(layer, IMAGES)(IMAGES).sum().backward()
    torch.testing.assert_close(layer.weight.grad[0], IMAGES.flatten(1).sum(dim=0))
    outcome = score(lambda x: Verdict(LINEAR(x).squeeze(), LINEAR.lead(x)[:, None]), IMAGES, LABELS, batch_size=1)
    assert outcome.accepted.tolist() == CLEAN


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (lambda x: LINEAR(x - x.mean(dim=0) + 0.5), "other images in its batch"),
        (lambda x: LINEAR(x - x.mean(dim=0) + 0.5 + 0.01 * torch.randn_like(x)), "other images in its batch"),
        (nn.Sequential(nn.Flatten(), nn.BatchNorm1d(36, track_running_stats=False), LINEAR), "other images"),
        (lambda x: (x.reshape(-1, 36), LINEAR(x.reshape(-1, 36))), "unclear which"),
        (lambda x: LINEAR(x) / len(x), "other images in its batch"),
        (lambda x: Verdict(LINEAR(x), LINEAR.lead(x) > 0), "slack must be"),
        (lambda x: (LINEAR(x), LINEAR.lead(x)), "aeshield.Verdict"),
        (lambda x: [LINEAR(x), LINEAR.lead(x)[:, None]], "aeshield.Verdict"),
        (lambda x: LINEAR(x).argmax(dim=1), "returns classes"),
        (lambda x: None, "returns NoneType"),
        (nn.Linear(7, 2), "raises RuntimeError: mat1 and mat2"),
    ],
)
def test_a_fault_is_named(model, named):
    with pytest.raises(ValueError, match=named):
        evaluate(copy.deepcopy(model), IMAGES, LABELS, [EPS], attack=FGSM())


def test_a_model_that_normalises_across_the_batch_can_be_asked_one_image_at_a_time():
    def model(x):
        return LINEAR(x / x.max())

    expected = torch.cat([model(image[None]) for image in IMAGES])
    torch.testing.assert_close(adapt(model, IMAGES, one_at_a_time=True)(IMAGES), expected)


@pytest.mark.parametrize(
    ("norm", "attack"), [("linf", FGSM()), ("linf", None), ("l2", PGD()), ("l2", CarliniWagner(steps=30, rounds=3))]
)
def test_bounds_and_eps_are_in_the_models_own_units(norm, attack):
    images, labels = LINEAR.images_with(LINEAR.reach(EPS, norm) * torch.tensor([0.3, 0.8, 1.1]))
    features = 200 * images.flatten(1) - 100
    options = dict(attack=attack, norm=norm, bounds=(-100, 100), keep_images=True)
    (outcome,) = evaluate(lambda x: LINEAR((x + 100) / 200), features, labels, [200 * EPS], **options)
    assert outcome.correct.tolist() == [False, False, True]
    assert 1 < (outcome.images - features).norm(math.inf if norm == "linf" else 2, dim=1).max() <= 200 * EPS + 1e-4


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_each_feature_has_its_own_bounds(norm):
    budget = Budget(50, norm, bounds=(np.array([-3, 10, 7]), [2, 11, 7]))
    features = np.array([[0, 10, 7]], dtype=np.int64)
    slopes = torch.tensor([[0, -1.0], [0, 1], [0, 1]])
    examples = generate(lambda x: x @ slopes / 100, features, [0], attack=FGSM(), budget=budget)
    assert examples.tolist() == [[-3, 11, 7]]


@pytest.mark.parametrize(
    ("bounds", "named"),
    [
        ((1, 0), "low < high"),
        ((0, 1, 2), "low < high"),
        ((0, math.nan), "low < high"),
        (([0, 0], [1, 1]), "for 2 features"),
        ((2, 3), r"in \[2, 3\]"),
        ((0, torch.ones(SHAPE).flatten().index_fill(0, torch.tensor(7), 0.1)), r"\[0, 0.1\] in feature 7"),
    ],
)
def test_wrong_bounds_are_refused(bounds, named):
    with pytest.raises(ValueError, match=named):
        evaluate(LINEAR, IMAGES, LABELS, [EPS], bounds=bounds)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("aeshield.core.progress._DELAY", 0)
    assert evaluate(LINEAR, IMAGES, LABELS, [0, EPS], attack=FGSM())[1].correct.tolist() == ATTACKED
    assert ("evaluate" in screen.getvalue()) == terminal
