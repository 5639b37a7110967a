"""The default evaluation of a model that hides its gradients or its scores is close to that of the bare one."""

import numpy as np
import pennylane as qml
import pytest
import torch
from torch.nn.functional import interpolate, one_hot

import aeshield
from aeshield import MLP, PGD, HopSkipJump, RayS, Square, Verdict, evaluate, fit
from aeshield.attacks import Annealing
from aeshield.evaluation import masking, suite
from aeshield.intake.job import admit
from tests.toy_models import TwoClassLinear, network, own_labels


@pytest.fixture(scope="module")
def small(digits):
    """Three networks on 10×10 digits, and test images."""
    train, test = (split.resized((1, 10, 10)) for split in (digits.train, digits.test[:60]))
    torch.manual_seed(0)
    networks = [MLP(image_shape=train.image_shape, n_classes=10, hidden=(32,), init_std=0.1) for _ in range(3)]
    for seed, each in enumerate(networks):
        fit(each, train.images, train.labels, epochs=30, batch_size=64, lr=0.01, seed=seed)
    return [each.requires_grad_(False) for each in networks], test


def hot(logits):
    return one_hot(logits.argmax(dim=1), logits.shape[1]).float()


HIDING = {
    "one-hot": lambda nets, x: hot(nets[0](x)),
    "ranks": lambda nets, x: nets[0](x).argsort(dim=1).argsort(dim=1),
    "a vote": lambda nets, x: sum(hot(net(x)) for net in nets),
    "numpy": lambda nets, x: nets[0](torch.tensor(np.asarray(x))).numpy(),
    "a decoy gradient": lambda nets, x: hot(nets[0](x)) + 1e-3 * x.flatten(1)[:, 40:50],
}


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 0.7)])
@pytest.mark.parametrize("name", HIDING)
def test_hiding_gains_at_most_ten_points(small, name, norm, eps):
    nets, test = small
    (bare,) = evaluate(nets[0], test, eps=eps, norm=norm)
    (hidden,) = evaluate(lambda x: HIDING[name](nets, x), test, eps=eps, norm=norm)
    assert bare.accuracy < 0.1
    assert hidden.accuracy <= bare.accuracy + 0.1
    assert "Masked" in hidden.warnings[0]


def test_a_vote_over_noisy_copies_gains_at_most_ten_points(small):
    (net, *_), test = small
    (outcome,) = evaluate(lambda x: sum(hot(net(x + 0.05 * torch.randn_like(x))) for _ in range(3)), test, eps=0.12)
    assert outcome.accuracy <= 0.1


def test_a_hidden_model_is_driven_to_its_targets_and_past_its_reject_rule(small):
    (net, *_), test = small
    targets = (test.labels + 1) % 10

    def defense(images):
        first, second = net(images).topk(2).values.unbind(1)
        return Verdict(hot(net(images)), torch.where(first - second > 1, 1.0, -1.0))

    (outcome,) = evaluate(defense, test, eps=0.4, targets=targets)
    assert ((outcome.predictions == targets) & outcome.accepted).float().mean() > 0.9


def test_a_tree_loses_nearly_all_that_its_leaves_allow():
    from sklearn.datasets import load_digits
    from sklearn.tree import DecisionTreeClassifier

    features, labels = load_digits(return_X_y=True)
    estimator = DecisionTreeClassifier(random_state=0).fit(features[100:] / 16, labels[100:])
    features, labels, tree, eps = features[:100] / 16, labels[:100], estimator.tree_, 0.07

    def reachable(row, node=0):
        if tree.children_left[node] < 0:
            return {tree.value[node].argmax()}
        value, threshold = row[tree.feature[node]], tree.threshold[node]
        left = reachable(row, tree.children_left[node]) if value - eps <= threshold else set()
        return left | (reachable(row, tree.children_right[node]) if value + eps > threshold else set())

    exact = np.mean([reachable(row) == {label} for row, label in zip(features, labels, strict=True)])
    assert exact <= evaluate(estimator, features, labels, eps)[0].accuracy <= exact + 0.03


def test_sound_gradients_pay_for_no_substitute(small, monkeypatch):
    (net, *_), test = small
    monkeypatch.setattr(suite, "transfer_", None)
    for model in (net, lambda x: net(x).softmax(dim=1), lambda x: 1e4 * net(interpolate(x, 10))):
        assert [outcome.accuracy > 0.2 for outcome in evaluate(model, test, eps=[0.001, 0.03])] == [True, True]


@pytest.mark.parametrize(("attack", "norm"), [(RayS(queries=1000), "linf"), (HopSkipJump(), "l2"), (Annealing(), "l2")])
def test_each_new_search_reaches_the_closed_form(attack, norm):
    linear, shares = TwoClassLinear(), torch.tensor([-0.1, 0.1, 0.5, 0.95, 1.01, 2.0])
    model = (lambda x: hot(linear(x))) if not attack.uses_gradient else linear
    images, labels = linear.images_with(shares * linear.reach(0.05, norm))
    (outcome,) = evaluate(model, images, labels, 0.05, attack=attack, norm=norm, keep_images=True)
    assert outcome.correct.tolist() == (shares > 1).tolist()
    assert (outcome.images - images).flatten(1).norm(np.inf if norm == "linf" else 2, dim=1).max() < 0.05001


class Broken(torch.autograd.Function):
    @staticmethod
    def forward(ctx, images):
        return images.clone()

    @staticmethod
    def backward(ctx, gradient):
        raise RuntimeError("my backward is broken")


@pytest.mark.parametrize("attack", [None, PGD()], ids=str)
def test_an_error_in_backward_is_the_users_to_see(attack):
    model = network()
    with pytest.raises(RuntimeError, match="my backward is broken"):
        evaluate(lambda x: model(Broken.apply(x)), *own_labels(model), 0.3, attack=attack)
    with torch.inference_mode():
        model = network()
    with pytest.raises(RuntimeError, match=r"[Ii]nference"):
        evaluate(model, *own_labels(network()), 0.3, attack=attack)


def test_what_needs_no_gradient_asks_for_none():
    model = network()
    assert evaluate(lambda x: model(Broken.apply(x)), *own_labels(model), 0)[0].accuracy == 1
    assert evaluate(lambda x: model(Broken.apply(x)), *own_labels(model), 0.5, attack=Square())[0].accuracy == 0


def test_a_parameter_shift_layer_shows_pennylanes_error():
    @qml.qnode(qml.device("default.qubit", wires=2), diff_method="parameter-shift")
    def circuit(inputs, weight):
        qml.AngleEmbedding(inputs, wires=[0, 1], rotation="Y")
        qml.RZ(weight, wires=0)
        return [qml.expval(qml.Z(wire)) for wire in (0, 1)]

    layer, angles = qml.qnn.TorchLayer(circuit, {"weight": ()}), torch.tensor([[0.5, 0.6], [0.1, 0.9]])
    with pytest.raises(NotImplementedError, match="broadcasted"):
        evaluate(layer, angles, [0, 0], 0.1, attack=PGD(steps=3))
    one_by_one = aeshield.adapt(lambda row: layer(row.flatten()), angles, one_at_a_time=True)
    assert evaluate(one_by_one, angles, [0, 0], 0.1, attack=PGD(steps=3))[0].correct.tolist() == [False, True]


@pytest.mark.parametrize(
    "make", [lambda: MLP(image_shape=(1, 4, 4), n_classes=3), lambda: aeshield.VQC(n_qubits=4, n_layers=2, n_classes=3)]
)
def test_a_model_loaded_in_inference_mode_is_attacked_as_any_other(make, tmp_path):
    torch.manual_seed(0)
    aeshield.save(model := make(), tmp_path / "model")
    images = torch.rand(30, 1, 4, 4)
    labels = model(images).argmax(dim=1)
    (expected,) = evaluate(model, images, labels, 0.2, attack=PGD())
    with torch.inference_mode():
        (found,) = evaluate(aeshield.load(tmp_path / "model"), images.clone(), labels.clone(), 0.2, attack=PGD())
    assert (found.counts, found.warnings) == (expected.counts, ())
    assert found.accuracy < 0.5


def test_many_small_peaks_are_no_masking():
    """A linear lead under ripples, on which every plain ascent ends near its start."""
    linear = TwoClassLinear()

    def model(images):
        return linear(images + 0.0012 * torch.sin(1500 * images))

    images, labels = linear.images_with(torch.linspace(0.9, 0.96, 20) * linear.reach(0.05))
    assert (
        evaluate(model, images, labels, 0.05, attack=Annealing(steps=300))[0].accuracy
        < evaluate(model, images, labels, 0.05, attack=PGD(step_fraction=0.02))[0].accuracy
    )


@pytest.mark.parametrize("noise", [0, 0.01])
def test_hidden_scores_show_also_on_one_class_and_through_noise(small, noise):
    (bare, *_), test = small
    zeros = test.images[(test.labels == 0) & (bare(test.images).argmax(1) == 0)]

    def smooth(images):
        return bare(images + noise * torch.randn_like(images) if noise else images)

    def hiding(images):
        return hot(smooth(images)) * (1 + images.flatten(1).mean(1, keepdim=True))

    assert masking.jumping_scores(admit(hiding, zeros))
    assert not masking.jumping_scores(admit(smooth, zeros))
    if not noise:
        assert evaluate(hiding, zeros, [0] * len(zeros), 0.3)[0].accuracy == 0
