"""Values and gradients against circuits written with PennyLane's own templates."""

import math

import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from aeshield.classifiers.vqc import VQC
from aeshield.core.runtime import set_backend
from aeshield.defenses.qae import QAE


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    yield
    set_backend("numba")


def pennylane_vqc(images, weights, n_classes, ranges=None):
    wires = range(weights.shape[1])

    @qml.qnode(qml.device("default.qubit"), interface="torch")
    def circuit():
        qml.AmplitudeEmbedding(images.flatten(1).double(), wires, pad_with=0.0, normalize=True)
        qml.StronglyEntanglingLayers(weights.double(), wires, ranges=ranges)
        return [qml.expval(qml.Z(wire)) for wire in range(n_classes)]

    return torch.stack(circuit(), -1).reshape(len(images), n_classes)


def pennylane_qae(images, weights, n_trash):
    n_layers, n_qubits, _ = weights.shape
    wires, ancilla = range(n_qubits), n_qubits + n_trash
    pairs = list(zip(wires[-n_trash:], range(n_qubits, ancilla), strict=True))

    def encoder():
        qml.StronglyEntanglingLayers(weights.double(), wires, ranges=[1] * n_layers if n_qubits > 1 else None)

    def encode():
        qml.AmplitudeEmbedding(images.flatten(1).double(), wires, pad_with=0.0, normalize=True)
        encoder()

    @qml.qnode(qml.device("default.qubit"), interface="torch")
    def swap_test():
        encode()
        qml.Hadamard(ancilla)
        for pair in pairs:
            qml.CSWAP([ancilla, *pair])
        qml.Hadamard(ancilla)
        return qml.expval(qml.Z(ancilla))

    @qml.qnode(qml.device("default.qubit"), interface="torch")
    def reconstruct():
        encode()
        for pair in pairs:
            qml.SWAP(pair)
        qml.adjoint(encoder)()
        return qml.probs(wires)

    return reconstruct()[:, : images[0].numel()].sqrt().reshape(images.shape), swap_test()


def close(ours, theirs):
    torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=1e-5)


def check(model, images, reference):
    """Compare the outputs, both gradients, and the input gradient of the frozen model, which has its own path."""

    def joined(outputs):
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return torch.cat([output.reshape(len(images), -1) for output in outputs], 1)

    images.requires_grad_()
    ours, theirs = joined(model(images)), joined(reference(images, model.weights))
    direction = torch.randn_like(ours) / math.sqrt(ours.shape[1])
    expected = torch.autograd.grad(theirs, [images, model.weights], direction.double())
    close(ours, theirs)
    for pair in zip(torch.autograd.grad(ours, [images, model.weights], direction), expected, strict=True):
        close(*pair)
    model.requires_grad_(False)
    close(torch.autograd.grad(joined(model(images)), images, direction)[0], expected[0])


@pytest.mark.parametrize("n_qubits", range(1, 15))
def test_vqc_at_every_size(n_qubits):
    model = VQC(n_qubits=n_qubits, n_layers=3, n_classes=n_qubits)
    check(model, torch.rand(3, *model.image_shape), lambda x, w: pennylane_vqc(x, w, n_qubits))


def test_wide_vqc_on_a_single_image():
    model = VQC(n_qubits=13, n_layers=2, n_classes=4)
    check(model, torch.rand(1, 5000), lambda x, w: pennylane_vqc(x, w, 4))


def test_deep_vqc_over_several_tiles_and_threads():
    model = VQC(n_qubits=8, n_layers=30, n_classes=4)
    check(model, torch.rand(69, 256), lambda x, w: pennylane_vqc(x, w, 4))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_vqc_with_any_ranges_padding_and_awkward_angles(data):
    n_qubits = data.draw(st.integers(2, 6))
    ranges = data.draw(st.lists(st.integers(1, n_qubits - 1), min_size=1, max_size=3))
    angle = st.integers(-9, 9).map(lambda quarters: quarters * math.pi / 2) | st.floats(-50, 50)
    model = VQC(n_qubits=n_qubits, n_layers=len(ranges), n_classes=2, ranges=ranges)
    count = model.weights.numel()
    model.weights.data = torch.tensor(data.draw(st.lists(angle, min_size=count, max_size=count))).view_as(model.weights)
    torch.manual_seed(0)
    images = 0.5 + torch.rand(data.draw(st.integers(2, 35)), data.draw(st.integers(1, 2**n_qubits)))
    check(model, images, lambda x, w: pennylane_vqc(x, w, 2, ranges))


def test_pennylane_back_end_in_chunks(monkeypatch):
    monkeypatch.setattr("aeshield.quantum.chunks._BYTES_A_CHUNK", 4096)
    set_backend("pennylane")
    model = VQC(n_qubits=3, n_layers=4, n_classes=2, logit_scale=3)
    check(model, torch.randn(5, 7), lambda x, w: 3 * pennylane_vqc(x, w, 2))


@pytest.mark.parametrize("backend", ["numba", "pennylane"])
@pytest.mark.parametrize(
    ("shape", "n_trash"), [((1, 1, 2), 1), ((1, 2, 2), 2), ((1, 2, 4), 1), ((3, 3, 3), 2), ((1, 28, 28), 1)]
)
def test_qae_is_a_swap_test_and_a_swap_of_the_trash(backend, shape, n_trash):
    set_backend(backend)
    model = QAE(image_shape=shape, n_layers=2, n_trash=n_trash)
    images = torch.rand(3, *shape)
    fidelity = pennylane_qae(images, model.weights, n_trash)[1]
    close(model.trash_fidelity(images), fidelity)
    close(model.loss(images, images), 1 - fidelity.mean())
    check(model, images, lambda x, w: pennylane_qae(x, w, n_trash))


def test_quadratic_forms_give_the_logits():
    model = VQC(image_shape=(1, 5, 5), n_layers=4, n_classes=3, logit_scale=2.0)
    forms, x = model.quadratic_forms(), torch.randn(4, 25, dtype=torch.float64)
    assert forms.dtype == torch.float64
    assert torch.equal(forms, forms.mT)
    logits = torch.einsum("bi,cij,bj->bc", x, forms, x) / x.square().sum(1, keepdim=True)
    close(logits, 2 * pennylane_vqc(x, model.weights, 3))


def test_double_chain_matches_finite_differences():
    qae, vqc = QAE(n_qubits=2, n_layers=1).double(), VQC(n_qubits=2, n_layers=1, n_classes=2).double()
    images = torch.rand(1, 1, 2, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: vqc(qae(x)[0]), images, atol=1e-7, rtol=0)


def test_second_derivatives_are_right_or_refused():
    model, images = VQC(n_qubits=2, n_layers=2, n_classes=2), torch.rand(2, 4, requires_grad=True)

    def penalty_gradient(logits):
        (gradient,) = torch.autograd.grad(logits.sum(), images, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), images)[0]

    with pytest.raises(NotImplementedError, match="second derivatives"):
        penalty_gradient(model(images))
    set_backend("pennylane")
    expected = penalty_gradient(pennylane_vqc(images, model.weights, 2))
    torch.testing.assert_close(penalty_gradient(model(images)), expected, rtol=1e-4, atol=1e-5)
