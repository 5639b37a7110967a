"""Certificates against closed forms, their own witnesses, and every attack."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from aeshield.attacks import APGD, FGSM, PGD, CarliniWagner, Square
from aeshield.certificates.boundary import nearest_boundaries
from aeshield.certificates.certificate import certify
from aeshield.classifiers.vqc import VQC
from aeshield.core.verdict import as_verdict
from aeshield.defenses.blur import Blur
from aeshield.defenses.defense import Defense
from aeshield.defenses.qae import QAE
from aeshield.evaluation import evaluate, score

SHAPE = (1, 4, 4)
FRONTS = {
    "none": lambda vqc: vqc,
    "scaled": lambda vqc: VQC(n_qubits=4, n_layers=2, n_classes=vqc.n_classes, logit_scale=60),
    "padded": lambda vqc: VQC(n_qubits=5, n_layers=2, n_classes=vqc.n_classes),
    "narrow": lambda vqc: nn.Sequential(nn.Flatten(), nn.Linear(16, 6, bias=False), vqc),
    "affine": lambda vqc: nn.Sequential(nn.Flatten(), nn.Linear(16, 16), vqc),
    "wide": lambda vqc: nn.Sequential(nn.Flatten(), nn.Linear(16, 32), VQC(n_qubits=5, n_layers=2, n_classes=3)),
    "blur": lambda vqc: Defense(front=Blur(image_shape=SHAPE, sigma=0.6), classifier=vqc),
}


def problem(front="none", seed=0, n_classes=3):
    torch.manual_seed(seed)
    model = FRONTS[front](VQC(n_qubits=4, n_layers=3, n_classes=n_classes))
    images = (2 * torch.rand(24, *SHAPE) - 0.7).clamp(0, 1)
    return model, images, as_verdict(model(images)).predictions


@pytest.mark.parametrize(
    ("curvatures", "image", "radius"),
    [
        ((1.0, -1.0), (0.8, 0.2), 0.6 / math.sqrt(2)),
        ((1.0, -1.0), (0.8, 0.0), 0.8 / math.sqrt(2)),  # the hard case
        ((1.0, -1.0), (0.8, 1e-9), 0.8 / math.sqrt(2)),
        ((1.0, -3.0, -3.0), (0.8, 0.0, 0.0), 0.4),  # the hard case, on a repeated eigenvalue
        ((1.0, 2.0), (0.3, 0.4), 0.5),  # only the origin is on the boundary
    ],
)
def test_closed_forms(curvatures, image, radius):
    """Class 0 leads by Σ curvatures · x²."""
    lead, pixels = torch.tensor(curvatures, dtype=torch.float64), torch.tensor([image], dtype=torch.float64)
    forms = torch.stack([lead, 0 * lead]).diag_embed()
    l2, _, witness = nearest_boundaries(forms, None, pixels, torch.tensor([0]), torch.zeros(1), torch.ones(1))
    assert l2.item() == pytest.approx(radius, rel=1e-6)
    assert (witness - pixels).norm().item() == pytest.approx(radius, rel=1e-3)
    if min(curvatures) < 0:
        assert witness.float().square() @ lead.float() < 0


@pytest.mark.parametrize("front", FRONTS)
def test_witnesses_are_misclassified_at_the_certified_distance(front):
    model, images, labels = problem(front)
    certificate = certify(model, images, labels)
    assert (certificate.l2 > 0).all()
    assert score(model, certificate.witness, labels).accuracy == 0
    distances = (certificate.witness - images).flatten(1).norm(dim=1)
    torch.testing.assert_close(distances, certificate.l2, rtol=1e-3, atol=2e-4)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    front=st.sampled_from(list(FRONTS)),
    seed=st.integers(0, 1000),
    n_classes=st.integers(2, 4),
    attack=st.sampled_from([None, None, FGSM(), PGD(), APGD(rivals=3), Square(queries=200), CarliniWagner(rounds=2)]),
    norm=st.sampled_from(["l2", "linf"]),
)
def test_no_attack_breaks_a_certified_image(front, seed, n_classes, attack, norm):
    norm = "l2" if isinstance(attack, CarliniWagner) else norm
    model, images, labels = problem(front, seed, n_classes)
    radii = getattr(certify(model, images, labels), norm)
    eps = 0.999 * radii.median().item()
    (outcome,) = evaluate(model, images, labels, [eps], attack=attack, norm=norm, clip=norm == "linf")
    assert outcome.correct[radii >= radii.median()].all()


def test_the_unclipped_l2_attack_breaks_every_other_image():
    model, images, labels = problem()
    radii = certify(model, images, labels).l2
    eps = radii.quantile(0.5).item()
    (outcome,) = evaluate(model, images, labels, [eps], norm="l2", clip=False)
    assert torch.equal(outcome.correct, radii > eps)


def test_the_linf_bound_beats_the_one_from_l2():
    certificate = certify(*problem())
    gains = certificate.linf / (certificate.l2 / 4)
    assert gains.min() >= 1 - 1e-6
    assert gains.median() > 1.2


def test_misclassified_and_black_images_have_radius_zero():
    model, images, _ = problem()
    images[0] = 0
    labels = model(images).argmax(dim=1)
    labels[1] = (labels[1] + 1) % 3
    certificate = certify(model, images, labels)
    assert certificate.l2[:2].tolist() == certificate.linf[:2].tolist() == [0, 0]
    assert torch.equal(certificate.witness[:2], images[:2])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda vqc: nn.Sequential(nn.Sigmoid(), vqc), "linear front end.*Give eps"),
        (lambda vqc: nn.Sequential(nn.Flatten(), nn.Linear(16, 3)), "no circuit.*Give eps"),
        (lambda vqc: Defense(front=QAE(n_qubits=4, n_layers=1), classifier=vqc), r"model.front \(QAE\)"),
        (lambda vqc: nn.Sequential(vqc, nn.Tanh()), r"ends in model\[1\] \(Tanh\)"),
    ],
)
def test_other_models_have_no_radii(build, message):
    vqc, images, labels = problem()
    with pytest.raises(ValueError, match=message):
        certify(build(vqc), images, labels)
