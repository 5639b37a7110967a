"""torch's transforms give the eager values, or are refused."""

import pennylane as qml
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from aeshield import CNN, MLP, QAE, VQC, Defense, from_pennylane
from aeshield.core.model import build

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


def dual(model, images, direction):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(images, direction))).tangent


def slope(model, images, direction):
    images = images.clone().requires_grad_()
    weights = torch.ones_like(outputs := model(images), requires_grad=True)
    (pulled,) = torch.autograd.grad(outputs, images, weights, create_graph=True)
    return torch.autograd.grad(pulled, weights, direction)[0]


# Each takes a model and two batches, and gives the outputs for the second, or the slope at the first along the second.
VALUES = {
    "torch.jit.trace": lambda model, first, second: torch.jit.trace(model, first)(second),
    "torch.export": lambda model, first, second: torch.export.export(model, (first,)).module()(second),
    "torch.fx": lambda model, first, second: make_fx(model)(first)(second),
    "torch.func": lambda model, first, second: torch.func.vmap(model)(torch.stack([first, second]))[1],
}
SLOPES = {
    "torch.func": lambda model, first, second: torch.func.jvp(model, (first,), (second,))[1],
    "Forward-mode": dual,
}


@pytest.mark.parametrize(
    "make",
    [
        lambda: MLP(image_shape=(1, 28, 28), n_classes=3),
        lambda: CNN(image_shape=(1, 28, 28), n_classes=3),
        lambda: build("cae", {}, image_shape=(1, 28, 28), n_classes=3),
    ],
)
def test_networks_give_the_eager_values(make):
    model, (first, second) = make().requires_grad_(False), torch.rand(2, 64, 1, 28, 28)
    for transform in VALUES.values():
        assert_close(transform(model, first, second), model(second))
    expected = slope(model, first, second)
    for transform in SLOPES.values():
        assert_close(transform(model, first, second), expected)


def converted():
    @qml.qnode(qml.device("default.qubit", wires=2))
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs[..., :2], range(2))
        qml.BasicEntanglerLayers(weights, range(2))
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    return from_pennylane(qml.qnn.TorchLayer(circuit, {"weights": (1, 2)}), torch.rand(2, 16))


CIRCUITS = [
    lambda: VQC(n_qubits=4, n_layers=2, n_classes=3),
    lambda: Defense(front=QAE(n_qubits=4, n_layers=1), classifier=MLP(image_shape=(1, 4, 4), n_classes=3)),
    converted,
]


@pytest.mark.parametrize("make", CIRCUITS)
def test_circuits_refuse_by_name(make):
    model, (first, second) = make().requires_grad_(False), torch.rand(2, 8, 16)
    for name, transform in (*VALUES.items(), *SLOPES.items()):
        with pytest.raises(NotImplementedError, match=name):
            transform(model, first, second)


@pytest.mark.parametrize("make", CIRCUITS)
def test_a_compiled_circuit_gives_the_eager_values_and_gradients(make):
    def results(model, images):
        outputs = model(images := images.clone().requires_grad_())
        outputs = getattr(outputs, "logits", outputs)
        return outputs, torch.autograd.grad(outputs.square().sum(), [images, *model.parameters()])

    compiled = torch.compile(model := make(), backend="aot_eager")
    for images in torch.rand(2, 8, 16):
        assert_close(results(compiled, images), results(model, images))
