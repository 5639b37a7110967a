"""A budget for each feature, against the closed forms of a linear model."""

import math

import foolbox
import pandas as pd
import pytest
import torch
from torch import nn

import aeshield
from aeshield import VQC, Adversary, Budget, certify, evaluate, fit
from aeshield.attacks import KINDS, build_attack

SCALE = torch.tensor([0, 0.05, 1, 8.0])
WEIGHTS = torch.tensor([50, -20, 1, 0.125])
FREE = (-math.inf, math.inf)
NORMS = {"rays": ["linf"], "hop_skip_jump": ["l2"], "carlini_wagner": ["l2"]}
OPTIONS = {"square": dict(queries=400), "rays": dict(queries=200), "hop_skip_jump": dict(queries=2000)}
OPTIONS |= {"random_noise": dict(tries=400), "carlini_wagner": dict(learning_rate=0.3, rounds=5)}


def linear():
    model = nn.Linear(4, 2, bias=False)
    model.weight.data = torch.stack([WEIGHTS, 0 * WEIGHTS])
    return model


def leading_by(*leads):
    return torch.tensor([[lead / 50, 0, 0, 0] for lead in leads])


@pytest.mark.parametrize(
    ("kind", "norm"), [(kind, norm) for kind in ["strong", *KINDS] for norm in NORMS.get(kind, ["linf", "l2"])]
)
def test_every_attack_uses_each_features_share_and_no_more(kind, norm):
    """Each free feature can take 1 from the lead, so all three take 3 in L∞ and √3 in L2."""
    order, most = (math.inf, 3) if norm == "linf" else (2, math.sqrt(3))
    images, attack = leading_by(0.85 * most, 1.01 * most), build_attack(kind, OPTIONS.get(kind, {}))
    options = dict(attack=attack, norm=norm, bounds=FREE, scale=SCALE, keep_images=True)
    (outcome,) = evaluate(linear(), images, [0, 0], 1.0, **options)
    assert outcome.correct.tolist() == [False, True]
    assert torch.equal(outcome.images[:, 0], images[:, 0])
    assert ((outcome.images - images)[:, 1:] / SCALE[1:]).norm(order, dim=1).max() <= 1.001


def test_in_l2_no_budget_is_lost_at_the_bounds():
    clean, far = torch.tensor([[0.5, 0.0, 0.5, 0.5]]), torch.tensor([[9.0, -9, 9, 9]])
    moved = Budget(0.2, "l2", scale=SCALE).project(far, around=clean) - clean
    assert moved[0, :2].tolist() == [0, 0]
    assert (moved[0, 2:] / SCALE[2:]).norm() == pytest.approx(0.2, rel=1e-3)


def test_a_proof_has_the_same_closed_form():
    assert certify(linear(), leading_by(2.99, 3.01), [0, 0], 1.0, bounds=FREE, scale=SCALE).proved.tolist() == [
        [False, True]
    ]
    torch.manual_seed(0)
    model, images, scale = VQC(n_qubits=2, n_layers=2, n_classes=2), torch.rand(40, 4), [0, 0.3, 1, 2]
    labels = model(images).argmax(1)
    found = certify(model, images, labels, 0.15, scale=scale)
    assert torch.equal(found.proved[0], evaluate(model, images, labels, 0.15, scale=scale)[0].correct)
    assert found.l2 is None
    assert 0 < found.proved.sum() < 40


@pytest.mark.parametrize("proof_weight", [0, 1])
def test_training_learns_to_trust_the_feature_that_is_fixed(proof_weight):
    labels = torch.arange(200) % 2
    frame = pd.DataFrame({"loud": 0.2 + 0.6 * labels, "fixed": 0.45 + 0.1 * labels})
    torch.manual_seed(0)
    model, scale = nn.Linear(2, 2), {"fixed": 0}
    fit(
        model,
        frame,
        labels,
        epochs=60,
        batch_size=100,
        lr=0.3,
        adversary=Adversary(eps=0.5, scale=scale, proof_weight=proof_weight),
    )
    assert certify(model, frame, labels, 0.5, scale=scale).proved.all()
    assert evaluate(model, frame, labels, 0.5, scale=pd.Series({"fixed": 0, "loud": 1}))[0].accuracy == 1
    assert evaluate(model, frame, labels, 0.5)[0].accuracy == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(scale=[1, -1, 1, 1]), "0 or more"),
        (dict(scale=[1, math.nan, 1, 1]), "finite"),
        (dict(scale=2), "one a feature"),
        (dict(scale=[1, 1, 1]), "scale of shape .* 3 features"),
        (dict(scale={"age": 0}), "have no names"),
        (dict(scale=SCALE, attack=foolbox.attacks.LinfPGD()), "takes no scale"),
    ],
)
def test_a_wrong_scale_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(linear(), leading_by(1, 2), [0, 0], 0.1, **options)


def test_the_shell_takes_shares_by_their_columns(tmp_path, monkeypatch, capsys):
    from aeshield.cli import main

    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"a=b": [0.9, 0.1] * 5, "noise": 0.5, "label": [0, 1] * 5}).to_csv("t.csv", index=False)
    data, model = aeshield.load_dataset("t.csv"), aeshield.MLP(image_shape=(1, 1, 2), n_classes=2, hidden=[])
    model.load_state_dict({"layers.0.weight": torch.eye(2), "layers.0.bias": torch.zeros(2)})
    aeshield.save(model, "m.safetensors", classes=data.classes, preprocessing=data.preprocessing)
    assert evaluate(model, data.test[:2], eps=0.3, scale={"a=b": 0})[0].accuracy == 1
    for shares, left in [([], "0"), (["--scale", "a=b=0"], "10")]:
        assert not main(["certify", "m.safetensors", "t.csv", "--eps", "0.3", *shares])
        assert capsys.readouterr().out.splitlines()[-1].split()[4:6] == [left, left]
    assert main(["evaluate", "m.safetensors", "t.csv", "--scale", "age=0"])
    assert "the features are ['a=b', 'noise']" in capsys.readouterr().err
