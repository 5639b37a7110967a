"""`from_pennylane`, against the layers that it converts."""

import copy
import math
import pickle

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn

from aeshield import VQC, certify, from_pennylane
from aeshield.quantum.noise import with_noise

FIXED = ["Hadamard", "PauliX", "PauliY", "PauliZ", "S", "T", "SX", "CNOT", "CZ", "CY", "CH", "SWAP", "ISWAP", "Toffoli"]
TURNED = ["RX", "RY", "RZ", "PhaseShift", "Rot", "U2", "U3", "CRX", "CRY", "CRZ", "CRot", "ControlledPhaseShift"]
TURNED += ["IsingXX", "IsingYY", "IsingZZ", "SingleExcitation"]
CHANNELS = ["DepolarizingChannel", "AmplitudeDamping", "PhaseDamping", "BitFlip", "PhaseFlip"]
ANGLES = [
    lambda x, w: w,
    lambda x, w: w,
    lambda x, w: x,
    lambda x, w: torch.tensor(math.pi / 2, dtype=torch.float64),
    lambda x, w: w * x + 0.5,
    lambda x, w: torch.arctan(x**2) - w / 3,
    lambda x, w: (math.pi - x) * w.cos(),
]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def layer_of(function, device="default.qubit", wires=None, **shapes):
    return qml.qnn.TorchLayer(qml.QNode(function, qml.device(device, wires=wires)), shapes)


@torch.no_grad()
def by_differences(layer, inputs, direction, step=3e-3):
    def slope(input_step, weight_step):
        ends = (layer.qnode(inputs + sign * input_step, layer.weights + sign * weight_step) for sign in (1, -1))
        upper, lower = (torch.hstack([part.reshape(len(inputs), -1) for part in end]) for end in ends)
        return ((upper - lower) * direction).sum(1).float() / (2 * step)

    input_steps, weight_steps = (step * torch.eye(size, dtype=torch.float64) for size in (5, 4))
    of_inputs = torch.stack([slope(each, 0 * weight_steps[0]) for each in input_steps], 1)
    return of_inputs, torch.stack([slope(0, each).sum() for each in weight_steps])


def check(layer, inputs, model=None):
    """Compare values and all gradients, at other inputs and weights than those of the conversion."""
    model = from_pennylane(layer, inputs[:2]) if model is None else model
    for weight in layer.parameters():
        weight.data = weight.data + torch.randn_like(weight)
    model.load_state_dict(layer.state_dict())
    inputs = inputs.clone().requires_grad_()
    ours, theirs = model(inputs), layer(inputs.double()).float()
    direction = torch.randn_like(theirs) / math.sqrt(theirs.numel())

    def gradients(outputs, module):
        leaves = [inputs, *module.parameters()]
        return torch.autograd.grad(((outputs * direction).sum() + 0 * inputs.sum()), leaves, materialize_grads=True)

    if layer.qnode.device.name == "default.mixed":  # its own gradients fail `gradcheck` on some of these circuits
        expected, atol = by_differences(layer, inputs.detach().double(), direction), 3e-4
    else:
        expected, atol = gradients(theirs, layer), 1e-5
    frozen = copy.deepcopy(model).requires_grad_(False)(inputs)
    (gradient,) = torch.autograd.grad((frozen * direction).sum() + 0 * inputs.sum(), inputs)
    torch.testing.assert_close((ours, frozen), (theirs, theirs), rtol=0, atol=1e-5)
    torch.testing.assert_close((*gradients(ours, model), gradient), (*expected, expected[0]), rtol=0, atol=atol)
    return model


@st.composite
def layers(draw, noisy):
    n_qubits = draw(st.integers(1, 3 if noisy else 6))
    orders = st.permutations(range(n_qubits))
    names = [name for name in FIXED + 2 * TURNED + 3 * noisy * CHANNELS if getattr(qml, name).num_wires <= n_qubits]
    angle = st.tuples(st.sampled_from(ANGLES), st.integers(0, 1), st.integers(0, 3))
    gate = st.tuples(
        st.sampled_from(names), orders, st.tuples(angle, angle, angle), st.floats(0.01, 0.99), st.booleans()
    )
    gates = draw(st.lists(gate, min_size=4, max_size=12))
    words = draw(st.lists(st.text("IXYZ", min_size=n_qubits, max_size=n_qubits), min_size=1, max_size=3))
    embedded, read = (draw(orders)[: draw(st.integers(0, n_qubits))] for _ in range(2))

    def circuit(inputs, weights):
        if embedded:
            qml.AmplitudeEmbedding(inputs[..., : 2 ** len(embedded)], embedded, pad_with=0.0, normalize=True)
        for wire in set(range(n_qubits)) - set(embedded):
            qml.Rot(weights[0], inputs[..., wire % 5], weights[1], wire)
        for name, order, angles, strength, inverse in gates:
            kind = getattr(qml, name)
            if name in CHANNELS:
                kind(strength, order[0])
            else:
                parameters = [formula(inputs[..., i], weights[j]) for formula, i, j in angles[: kind.num_params]]
                (qml.adjoint(kind, lazy=False) if inverse else kind)(*parameters, wires=order[: kind.num_wires])
        observables = [qml.pauli.string_to_pauli_word(word) for word in words]
        return [*map(qml.expval, observables), *([qml.probs(read)] if read else [])]

    return layer_of(circuit, "default.mixed" if noisy else "default.qubit", n_qubits, weights=4)


@pytest.mark.parametrize("noisy", [False, True])
@settings(max_examples=30, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(data=st.data())
def test_generated_circuits_match_pennylane_in_values_and_gradients(noisy, data):
    torch.manual_seed(0)
    check(data.draw(layers(noisy)), 0.2 + torch.rand(data.draw(st.sampled_from([3, 19])), 5))


def reuploading(inputs, scale, bias, weights):
    for layer in range(len(weights)):
        qml.AngleEmbedding(scale[layer] * inputs + bias[layer], range(4), rotation="Y")
        qml.StronglyEntanglingLayers(weights[layer, None], range(4), ranges=[layer % 3 + 1])
    return [qml.expval(qml.Z(wire)) for wire in range(4)]


def templates(inputs, a, b, c, d):
    qml.BasisState(np.array([1, 0, 1, 1]), range(4))
    qml.IQPEmbedding(inputs, range(4))
    qml.BasicEntanglerLayers(a, range(4))
    qml.QAOAEmbedding(inputs, b, range(4))
    qml.Barrier()
    qml.RandomLayers(a, range(4), seed=1)
    qml.SimplifiedTwoDesign(c, d, range(4))
    qml.PauliRot(c[0], "XYZ", [3, 0, 1])
    qml.ctrl(qml.RY, control=[0, 2])(inputs[..., 1], 3)
    qml.IsingXY(c[1], [3, 1])
    qml.QFT(range(3))
    return qml.probs()


def torch_code(inputs, matrix, shift):
    hidden = torch.tanh(nn.functional.linear(inputs, matrix)) / inputs.norm(dim=-1, keepdim=True)
    angles = torch.zeros_like(inputs)
    angles[..., :2] = torch.where(hidden > 0, hidden, 0.1 * hidden.flip(-1))[..., 1:3]
    angles[..., 2] = inputs.max(-1).values
    angles += shift
    angles[..., 0] *= 2
    for wire, angle in zip("abcd", angles.unbind(-1), strict=True):
        qml.RX(angle, wire)
    qml.CRY(matrix.sum(), ["d", "a"])
    return qml.expval(0.5 * qml.Z("a") @ qml.Y("b") - 2 * qml.Y("a") + qml.Z("c") + qml.I("d"))


def as_a_tuple(inputs):
    qml.StatePrep(torch.exp(1j * inputs) / 2, [1, 0])
    return qml.expval(qml.X(0)), qml.expval(qml.Y(1))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (reuploading, dict(scale=(3, 4), bias=(3, 4), weights=(3, 4, 3))),
        (templates, dict(a=(2, 4), b=(1, 8), c=4, d=(1, 3, 2))),
        (torch_code, dict(matrix=(4, 4), shift=1)),
        (as_a_tuple, {}),
    ],
)
def test_circuits_as_users_write_them(function, shapes):
    layer, inputs = layer_of(function, **shapes), torch.rand(5, 4)
    model = check(layer, inputs)
    grid = torch.rand(2, 3, 4, dtype=torch.float64)
    torch.testing.assert_close(model(grid), layer(grid), rtol=0, atol=1e-5)
    assert model(inputs[0]).shape == layer(inputs[0]).shape
    assert model(inputs[:0]).numel() == 0
    assert torch.equal(pickle.loads(pickle.dumps(model))(inputs), model(inputs))
    torch.testing.assert_close(model.double()(grid), layer(grid), rtol=0, atol=1e-5)


def test_reuploading_packs_into_the_vqcs_own_circuit_and_takes_the_same_noise():
    vqc, inputs = VQC(n_qubits=4, n_layers=3, n_classes=4, encoding="reuploading"), torch.rand(5, 4)
    model = from_pennylane(layer_of(reuploading, scale=(3, 4), bias=(3, 4), weights=(3, 4, 3)), inputs)
    model.load_state_dict({name.removeprefix("uploads."): value for name, value in vqc.state_dict().items()})
    assert model._runner.readings[0].packed.circuit == vqc.circuit
    noise = {"depolarizing": 0.05, "amplitude_damping": 0.1, "readout": 0.02}
    torch.testing.assert_close(with_noise(model, noise=noise)(inputs), with_noise(vqc, noise=noise)(inputs))


def test_circuit_for_one_input_at_a_time_gains_batches_and_keeps_its_shots():
    def circuit(inputs, weight):
        qml.RY(inputs[0] + weight * inputs[1], 0)
        return qml.expval(qml.Z(0))

    layer = qml.qnn.TorchLayer(qml.set_shots(qml.QNode(circuit, qml.device("default.qubit")), 10), {"weight": 1})
    model, inputs = from_pennylane(layer, torch.rand(2)), torch.rand(50, 2)
    torch.testing.assert_close(with_noise(model)(inputs), (inputs[:, 0] + layer.weight * inputs[:, 1]).cos())
    counts = 5 * model(inputs)
    torch.testing.assert_close(counts, counts.round())


def test_certificates_follow_amplitude_embedding_alone():
    def circuit(inputs, weights):
        qml.AmplitudeEmbedding(inputs, range(3), pad_with=0.0, normalize=True)
        qml.StronglyEntanglingLayers(weights, range(3))
        return [qml.expval(qml.X(0)), qml.probs([0])]

    inputs = nn.functional.normalize(torch.rand(6, 7))  # PennyLane does not normalise these again
    model = from_pennylane(layer := layer_of(circuit, weights=(2, 3, 3)), inputs)
    check(layer, 3 * inputs, model)
    labels = model(inputs).argmax(1)
    certificate = certify(model, inputs, labels)
    assert (layer(certificate.witness).argmax(1) != labels).all()
    torch.testing.assert_close((certificate.witness - inputs).norm(dim=1), certificate.l2, rtol=0, atol=1e-3)

    other = from_pennylane(layer_of(reuploading, scale=(1, 4), bias=(1, 4), weights=(1, 4, 3)), inputs[:, :4])
    with pytest.raises(ValueError, match="no certificate"):
        certify(other, inputs[:, :4], labels)


OUTSIDE = torch.ones((), requires_grad=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, w: qml.ResetError(0.1, 0.1, 0), "cannot run ResetError"),
        (lambda x, w: qml.BitFlip(torch.sigmoid(w), 0), "BitFlip with a strength"),
        (lambda x, w: qml.RX(w, 0) if x[0, 0] > 0 else None, "out of torch"),
        (lambda x, w: qml.RX(x[1], 0), "Index the features"),
        (lambda x, w: qml.RX(w.item(), 0), "out of torch"),
        (lambda x, w: qml.RX(w + torch.rand_like(w), 0), "cannot be repeated"),
        (lambda x, w: qml.RX(w * OUTSIDE, 0), "none of the layer's weights"),
        (lambda x, w: qml.RX(x[:, 0] - x[:, 0].mean(), 0), "On the example"),
        (lambda x, w: qml.RX(float(qml.math.toarray(w.detach())), 0), "On other weights"),
        (lambda x, w: qml.purity(0), "cannot measure purity"),
        (lambda x, w: qml.expval(qml.s_prod(w, qml.Z(0))), "coefficients"),
        (lambda x, w: qml.QFT(range(30)), "at most"),
    ],
)
def test_what_cannot_run_is_named(body, message):
    def circuit(inputs, weight):
        qml.RY(inputs[..., 1], 0)
        last = body(inputs, weight)
        return last if isinstance(last, qml.measurements.MeasurementProcess) else qml.expval(qml.Z(0))

    with pytest.raises(ValueError, match=message):
        from_pennylane(layer_of(circuit, weight=1), torch.rand(3, 2))


def test_wrong_arguments_are_refused():
    layer = layer_of(as_a_tuple)
    with pytest.raises(TypeError, match="got Sequential"):
        from_pennylane(nn.Sequential(layer), torch.rand(2, 4))
    with pytest.raises(ValueError, match="example_inputs"):
        from_pennylane(layer, torch.rand(0, 4))
    with pytest.raises(ValueError, match="Flatten"):
        from_pennylane(layer, torch.rand(2, 4))(torch.rand(2, 1, 2, 2))


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, angle):
        ctx.save_for_backward(angle)
        return 1 * angle

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (ctx.saved_tensors[0] > -0.5)


def without_gradient(angle):
    with torch.no_grad():
        return angle.sin()


def straight_through(angle):
    return angle + (angle.round() - angle).detach()


def with_angle(angle):
    def circuit(inputs, weight):
        qml.RY(angle(inputs[..., 0], weight[0]), 0)
        return qml.expval(qml.Z(0))

    return layer_of(circuit, weight=(1,))


@pytest.mark.parametrize(
    "angle",
    [lambda x, w: x + Clipped.apply(w), lambda x, w: w * without_gradient(x), lambda x, w: x + w * without_gradient(w)],
)
def test_other_gradients_are_refused(angle):
    with pytest.raises(ValueError, match="other gradients"):
        from_pennylane(with_angle(angle), torch.rand(3, 2))


@pytest.mark.parametrize(
    "angle",
    [
        lambda x, w: w * x**2,
        lambda x, w: x * torch.tensor([w.detach(), 1.0]).sum() + w,
        lambda x, w: 2**x - 1 / w + w % 0.3,
        lambda x, w: (x + 1j * w).imag * nn.functional.softplus(x),
        lambda x, w: straight_through(w) * x.detach(),
    ],
)
def test_a_pickled_circuit_keeps_its_values_and_gradients(angle):
    layer, inputs = with_angle(angle), torch.rand(3, 2)
    check(layer, inputs, pickle.loads(pickle.dumps(from_pennylane(layer, inputs))))


def test_a_state_that_pennylane_leaves_unnormalised_stays_so():
    def circuit(inputs, weights):
        qml.StatePrep(inputs, range(2))
        qml.BasicEntanglerLayers(weights, range(2))
        return qml.expval(qml.Z(0)), qml.expval(qml.X(1))

    layer, inputs = layer_of(circuit, weights=(1, 2)), torch.rand(3, 4)
    check(layer, inputs, from_pennylane(layer, nn.functional.normalize(inputs)))


def test_a_shot_vector_is_refused():
    layer = with_angle(lambda x, w: x + w)
    with pytest.raises(ValueError, match="shot vector"):
        from_pennylane(qml.qnn.TorchLayer(qml.set_shots(layer.qnode, [10] * 4), {"weight": (1,)}), torch.rand(5, 2))


def test_conversion_seeds_no_other_device(monkeypatch):
    layer, inputs = with_angle(lambda x, w: x + w), torch.rand(3, 2)
    state = torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", None)
    from_pennylane(layer, inputs)
    assert torch.equal(torch.get_rng_state(), state)


def masked(feature, weight):
    feature = feature.clone()
    feature[feature < 0] = 0
    return feature + weight


@pytest.mark.parametrize(
    ("angle", "message"),
    [(masked, "through a mask"), (lambda feature, weight: Clipped.apply(feature) + weight, "other gradients")],
)
def test_what_only_shows_far_from_the_example_is_refused(angle, message):
    with pytest.raises(ValueError, match=message):
        from_pennylane(with_angle(angle), torch.full((2, 1), 0.5))
