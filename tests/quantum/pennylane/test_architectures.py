"""Public architectures on the device and as imported models, against `default.qubit`."""

import json

import pennylane as qml
import pytest
import torch
from qiskit import qasm2
from qiskit.quantum_info import Statevector
from torch import nn
from torch.testing import assert_close

import aeshield
from aeshield.core.files import read_tensors, write_tensors
from tests.quantum.pennylane.architectures import ARCHITECTURES

CLOSE = dict(rtol=0, atol=2e-5)


def layer_of(name, device="default.qubit"):
    function, _, shapes, _ = ARCHITECTURES[name]
    torch.manual_seed(0)
    return qml.qnn.TorchLayer(qml.QNode(function, qml.device(device)), shapes)


def inputs_of(name):
    _, n_features, _, batches = ARCHITECTURES[name]
    return 0.1 + 0.8 * torch.rand((3, n_features) if batches else (n_features,))


def values_and_gradients(model, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = model(inputs)
    total = outputs.flatten() @ torch.linspace(1, 2, outputs.numel()).to(outputs) + 0 * inputs.sum()
    return [each.float() for each in (outputs, *torch.autograd.grad(total, [inputs, *model.parameters()]))]


def expected_of(name, layer, inputs):
    found = values_and_gradients(layer, inputs.double())
    if name in ("swap_test_of_amplitudes", "circuit_centric"):  # PennyLane's gradient through Möttönen's angles is NaN
        steps = 1e-6 * torch.eye(inputs.shape[-1], dtype=torch.float64)
        slopes = [(layer(inputs.double() + step) - layer(inputs.double() - step)) / 2e-6 for step in steps]
        shares = torch.linspace(1, 2, found[0].numel()).view_as(found[0])
        found[1] = torch.stack([(slope * shares).sum(-1) for slope in slopes], -1).float()
    return found


def imported(name, **options):
    return aeshield.from_pennylane(layer_of(name), inputs_of(name), **options)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_is_the_same_on_the_device_and_imported_saved_and_exported(name, tmp_path):
    layer, on_device, model = layer_of(name), layer_of(name, "aeshield.qubit"), imported(name)
    on_device(inputs_of(name))  # so that its compilation sees other numbers than the comparison
    for weight in layer.parameters():
        weight.data += torch.randn_like(weight)
    for each in (on_device, model):
        each.load_state_dict(layer.state_dict())
    aeshield.save(model, tmp_path / "model.safetensors")
    loaded, inputs = aeshield.load(tmp_path / "model.safetensors").requires_grad_(), inputs_of(name)
    expected = expected_of(name, layer, inputs)
    for each in (on_device, model, loaded):
        assert_close(values_and_gradients(each, inputs), expected, **CLOSE)

    row = inputs if inputs.ndim == 1 else inputs[0]
    exported = torch.cat([torch.as_tensor(part).flatten() for part in aeshield.to_qnode(loaded)(row)])
    assert_close(exported.float(), model(row).flatten(), **CLOSE)


@pytest.mark.parametrize("name", ["qcnn_with_controlled_pooling", "trained_unitaries", "swap_test_of_amplitudes"])
def test_qiskit_finds_the_same_probabilities_in_the_openqasm(name):
    function, *_ = ARCHITECTURES[name]
    layer, model, row = layer_of(name), imported(name), inputs_of(name)[0]
    operations = qml.tape.make_qscript(function)(row.double(), *layer.parameters()).operations
    tape = qml.tape.QuantumScript(operations, [qml.probs(range(model.n_qubits))])
    circuit = qasm2.loads(aeshield.to_qasm(model, row), strict=True).remove_final_measurements(inplace=False)
    found = torch.tensor(Statevector(circuit).reverse_qargs().probabilities())
    assert_close(found, qml.execute([tape], qml.device("default.qubit"))[0].detach().double(), **CLOSE)


@pytest.mark.parametrize("name", ["qcnn_with_measured_pooling", "autoencoder"])
def test_noise_is_saved_and_is_pennylanes(name, tmp_path):
    model, inputs = imported(name), inputs_of(name)
    noise = {"depolarizing": 0.05, "amplitude_damping": 0.1} | ({"readout": 0.1} if "qcnn" in name else {})
    aeshield.save(aeshield.with_noise(model, noise=noise), tmp_path / "model.safetensors")
    noisy = aeshield.load(tmp_path / "model.safetensors")
    exported = torch.hstack([part.reshape(3, -1) for part in aeshield.to_qnode(noisy)(inputs)])
    assert_close(noisy(inputs), exported.float(), **CLOSE)
    assert (noisy(inputs) - model(inputs)).abs().max() > 0.01


def test_channels_are_refused_beside_a_matrix():
    with pytest.raises(ValueError, match="QubitUnitary"):
        aeshield.with_noise(imported("trained_unitaries"), noise={"depolarizing": 0.1})


def with_a_trained_matrix(inputs, weights):
    qml.AmplitudeEmbedding(inputs, range(3), normalize=True)
    qml.SpecialUnitary(weights, [2, 0])
    qml.CNOT([0, 1])
    return [qml.expval(qml.X(0)), qml.expval(qml.Hermitian(qml.matrix(qml.H(0)), 0)), qml.expval(qml.Z(1))]


@pytest.mark.parametrize("has_matrix", [False, True])
def test_a_certificates_witness_fools_the_original(has_matrix):
    layer, inputs = layer_of("qcnn_with_controlled_pooling"), torch.rand(4, 16)
    if has_matrix:
        layer = qml.qnn.TorchLayer(qml.QNode(with_a_trained_matrix, qml.device("default.qubit")), {"weights": 15})
        inputs = inputs[:, :8]
    labels = layer(inputs).argmax(1)
    certificate = aeshield.certify(aeshield.from_pennylane(layer, inputs), inputs, labels)
    assert (layer(certificate.witness).argmax(1) != labels).all()
    assert (layer(inputs.lerp(certificate.witness, 0.98)).argmax(1) == labels).all()


@pytest.mark.parametrize(("observable", "threshold"), [(qml.Z(0), 0), (qml.Projector([1], 0), 0.5)])
def test_a_single_output_is_certified_by_its_closed_form(observable, threshold):
    def circuit(inputs):
        qml.AmplitudeEmbedding(inputs, 0, normalize=True)
        return qml.expval(observable)

    inputs = torch.rand(30, 2)
    model = aeshield.from_pennylane(qml.qnn.TorchLayer(qml.QNode(circuit, qml.device("default.qubit")), {}), inputs)
    certificate = aeshield.certify(model, inputs, (model(inputs) > threshold).long())
    assert_close(certificate.l2, inputs.diff().abs()[:, 0] / 2**0.5, rtol=0, atol=1e-3)


def test_a_variance_has_no_certificate():
    model, inputs = imported("autoencoder"), inputs_of("autoencoder")
    with pytest.raises(ValueError, match="measures a variance"):
        aeshield.certify(model, inputs, [0, 1, 2])


def test_an_imported_circuit_is_trained_defended_saved_and_attacked(tmp_path):
    model, images = imported("qcnn_with_controlled_pooling", image_shape=(1, 4, 4)), torch.rand(64, 1, 4, 4)
    labels = (torch.arange(64) % 2).long()
    images[labels == 1, :, :2] *= 0.1
    aeshield.fit(model, images, labels, epochs=40, batch_size=64, lr=0.1)
    defense = aeshield.calibrate(
        aeshield.Defense(front=aeshield.Normalize(image_shape=(1, 4, 4), mean=0.0, std=2.0), classifier=model), images
    )
    aeshield.save(defense, tmp_path / "defense.safetensors")
    loaded = aeshield.load(tmp_path / "defense.safetensors")
    assert_close(loaded(images), defense(images))
    clean, attacked = aeshield.evaluate(loaded, images, labels, [0, 0.3], attack=aeshield.PGD(steps=5))
    assert clean.accuracy > 0.8 > attacked.accuracy


def one_angle(angle):
    def circuit(inputs, weight):
        qml.RY(angle(inputs, weight), 0)
        qml.CNOT([0, 1])
        return [qml.expval(qml.Z(1))]

    layer = qml.qnn.TorchLayer(qml.QNode(circuit, qml.device("default.qubit")), {"weight": 4})
    return aeshield.from_pennylane(layer, torch.rand(2, 4))


@pytest.mark.parametrize(
    "angle",
    [
        lambda x, w: torch.einsum("...i,i->...", x, w) % 2 + (2**x).norm(dim=-1, p=float("inf")),
        lambda x, w: torch.where(x > 0.5, -w, 1 / (1 + x)).max(-1).values,
        lambda x, w: nn.functional.pad(nn.functional.softmax(x * w, -1), (0, 1), value=0.3).cumsum(-1).prod(-1),
        lambda x, w: torch.fft.fft(x + 1j * w).imag[..., 1] + (x @ torch.tensor([1.0, 2, 3, 4]).to(x)).round(),
    ],
)
def test_a_formula_is_saved_as_names_and_numbers(angle, tmp_path):
    model, inputs = one_angle(angle), torch.rand(5, 4)
    aeshield.save(model, tmp_path / "model.safetensors")
    assert torch.equal(aeshield.load(tmp_path / "model.safetensors")(inputs), model(inputs))


def test_an_operation_outside_the_list_runs_but_is_not_saved(tmp_path):
    model = one_angle(lambda x, w: torch.lgamma(1 + x[..., 0]) + w[0])
    with pytest.raises(ValueError, match="lgamma"):
        aeshield.save(model, tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"torch.sin"', '"torch.load"', "'torch.load', which is not among"),
        ('"torch.sin"', '"Tensor.__class__"', "not among"),
        ('["CNOT", [0, 1]', '["CNOT", [0, 7]', "CNOT on wires"),
        ('["CNOT", [0, 1]', '["CNOT", [1, 1]', "CNOT on wires"),
        ('["CNOT"', '["device"', "device on wires"),
        ('"wanted"', '"unwanted"', "damaged"),
    ],
)
def test_a_file_names_only_listed_operations_and_its_own_wires(old, new, message, tmp_path):
    aeshield.save(one_angle(lambda x, w: torch.sin(x[..., 0]) + w[0]), path := tmp_path / "model.safetensors")
    tensors, header = read_tensors(path)
    text = json.dumps(header["model"])
    assert old in text
    write_tensors(path, tensors, {"model": json.loads(text.replace(old, new)), "classes": None})
    with pytest.raises(ValueError, match=message):
        aeshield.load(path)
