"""More classes than qubits, and the quadratic forms that serve narrow inputs."""

import pennylane as qml
import pytest
import torch

from aeshield import VQC, certify


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_classes_past_the_last_wire_read_products_of_zs():
    model, images = VQC(n_qubits=3, n_layers=2, n_classes=8), torch.rand(5, 8)

    @qml.qnode(qml.device("default.qubit"))
    def circuit():
        qml.AmplitudeEmbedding(images.double(), range(3), normalize=True)
        qml.StronglyEntanglingLayers(model.weights.double(), range(3))
        words = ("ZII", "IZI", "IIZ", "ZZI", "ZIZ", "IZZ", "ZZZ")
        return [qml.expval(qml.pauli.string_to_pauli_word(word)) for word in words]

    expected = torch.stack([*circuit(), torch.zeros(5)], 1)
    torch.testing.assert_close(model(images).double(), expected, rtol=0, atol=1e-6)
    forms, rows = model.quadratic_forms(), torch.nn.functional.normalize(images.double())
    torch.testing.assert_close(torch.einsum("bi,cij,bj->bc", rows, forms, rows), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "n_classes", "n_qubits"), [((1, 1, 4), 3, 2), ((1, 1, 1), 2, 2), ((1, 8, 8), 100, 7), ((3, 3, 5), 10, 6)]
)
def test_register_grows_to_hold_the_classes_and_certificates_follow(shape, n_classes, n_qubits):
    model, images = VQC(image_shape=shape, n_layers=4, n_classes=n_classes), torch.rand(2, *shape)
    assert (model.n_qubits, model(images).shape) == (n_qubits, (2, n_classes))
    if images[0].numel() > 1:
        labels = model(images).argmax(1)
        assert (model(certify(model, images, labels).witness).argmax(1) != labels).all()


@pytest.mark.parametrize(("n_qubits", "width"), [(3, 3), (10, 24)])
def test_narrow_inputs_cost_one_run_of_their_basis_states(n_qubits, width, simulated):
    model, images = VQC(n_qubits=n_qubits, n_layers=300, n_classes=4), torch.randn(128, width, requires_grad=True)
    direction = torch.randn(128, 4) / 10

    expected = model.final_state(images).square().sum(1) @ model._signs
    expected = expected, *torch.autograd.grad(expected, [images, model.weights], direction)
    simulated.clear()

    alone = model(images[:1])
    for leaves in ([images], [images], [images, model.weights]):
        logits = model.requires_grad_(len(leaves) == 2)(images)
        answers = logits, *torch.autograd.grad(logits, leaves, direction)
        torch.testing.assert_close(answers, expected[: len(answers)], rtol=0, atol=1e-5)
    assert simulated == [1, width, width]  # once while it is frozen, and once more for the weights' gradient
    torch.testing.assert_close(alone, logits[:1], rtol=0, atol=1e-6)
    model.weights.data += 0.1
    assert (model(images) - logits).abs().max() > 1e-3
