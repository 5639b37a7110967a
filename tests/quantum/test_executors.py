"""The executor in plain torch, and models that were moved to another device."""

import copy

import pennylane as qml
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from aeshield import QAE, VQC, from_pennylane
from aeshield.core.runtime import set_backend
from aeshield.quantum import simulator as simulators
from aeshield.quantum.circuit import Circuit, Gate
from aeshield.quantum.plain import states as plain
from aeshield.quantum.simulator import Simulator

NOISE = {"depolarizing": 0.1, "readout": 0.05}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    yield
    set_backend("numba")


def converted():
    @qml.qnode(qml.device("default.qubit", wires=3))
    def circuit(inputs, weights):
        qml.AngleEmbedding(2 * inputs, range(3))
        qml.BasicEntanglerLayers(weights, range(3))
        return qml.expval(qml.X(0)), qml.expval(qml.Z(0) @ qml.Z(2))

    return from_pennylane(qml.qnn.TorchLayer(circuit, {"weights": (2, 3)}), torch.rand(2, 3))


MODELS = {
    "one qubit": (lambda: VQC(n_qubits=1, n_layers=2, n_classes=2), 2),
    "amplitude": (lambda: VQC(n_qubits=6, n_layers=3, n_classes=4), 50),
    "angle": (lambda: VQC(n_qubits=5, n_layers=2, n_classes=2, encoding="angle", entangler="cz"), 5),
    "reuploading": (
        lambda: VQC(n_qubits=3, n_layers=2, n_classes=2, image_shape=(1, 1, 5), encoding="reuploading"),
        5,
    ),
    "head": (lambda: VQC(n_qubits=3, n_layers=2, n_classes=9, linear_head=True, topology="none"), 8),
    "noisy": (lambda: VQC(n_qubits=2, n_layers=2, n_classes=2, noise=NOISE), 4),
    "qae": (lambda: QAE(n_qubits=5, n_layers=2, n_trash=2), 30),
    "noisy qae": (lambda: QAE(n_qubits=2, n_layers=1, noise=NOISE), 4),
    "converted": (converted, 3),
}


def reroute(monkeypatch, **instead):
    choose = simulators.choose_route
    monkeypatch.setattr(simulators, "choose_route", lambda *given: instead.get(route := choose(*given), route))


def answers(model, images):
    outputs = model(images)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    leaves = [images, *(parameter for parameter in model.parameters() if parameter.requires_grad)]
    return *outputs, *torch.autograd.grad(sum(output.sin().sum() for output in outputs), leaves)


@pytest.mark.parametrize("name", MODELS)
def test_both_precisions_match_pennylane(name, monkeypatch):
    build, width = MODELS[name]
    single, images = build(), torch.rand(3, width, dtype=torch.float64, requires_grad=True)
    double = copy.deepcopy(single).double()
    set_backend("pennylane")
    expected = answers(double, images)
    set_backend("numba")
    monkeypatch.delattr("aeshield.quantum.pennylane.reference.evolve")
    reroute(monkeypatch, tiles="plain", matrix="plain", single="plain")
    atol = 1e-7 if "noisy" in name else 1e-12  # the Pauli matrices, and the misread observables, begin as float32
    torch.testing.assert_close(answers(double, images), expected, rtol=0, atol=atol)
    torch.testing.assert_close(answers(single, images), expected, rtol=0, atol=2e-5, check_dtype=False)
    frozen = answers(double.requires_grad_(False), images)
    torch.testing.assert_close(frozen, expected[: len(frozen)], rtol=0, atol=atol)


class OneDevice(TorchDispatchMode):
    """Refuse what a GPU would: an operand on the CPU that is no single number, no index and no source of a copy."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.ndim]
        if function.overloadpacket.__name__ not in ("copy_", "index", "index_put", "index_put_"):
            assert len({tensor.device for tensor in tensors}) <= 1, function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", MODELS)
def test_a_moved_model_leaves_nothing_on_the_cpu(name):
    build, width = MODELS[name]
    model, images = build(), torch.rand(3, width, requires_grad=True)
    expected = answers(model, images)
    model, images = model.to("meta"), images.detach().to("meta").requires_grad_()
    with OneDevice():
        moved = answers(model, images)
    assert [(one.device.type, one.shape) for one in moved] == [("meta", one.shape) for one in expected]


def test_images_on_another_device_are_refused():
    with pytest.raises(ValueError, match=r"on meta, and its input is torch\.float32 on cpu"):
        VQC(n_qubits=2, n_layers=1, n_classes=2).to("meta")(torch.rand(2, 4))


@pytest.mark.parametrize("width", [1, 3, 32])
def test_kernels_agree_on_opening_uploads_in_any_order(width):
    opening = tuple(Gate(name, (wire,)) for name, wire in [("RX", 0), ("RY", 3), ("RZ", 0), ("RY", 0), ("RX", 1)])
    circuit = Circuit(5, (opening, (Gate("CNOT", (0, 4)), Gate("RZ", (4,)), Gate("CZ", (1, 2)))))
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(3, 2, width), (1, 5, 3), (3, 6)]]
    direction, results = torch.randn(3, 2, 32), []
    for final in (Simulator(circuit)(*leaves), plain.evolve(circuit, *leaves)):
        results.append((final, *torch.autograd.grad(final, leaves, direction)))
    torch.testing.assert_close(*results, rtol=0, atol=2e-5)


@pytest.mark.parametrize(("parts", "width"), [(1, 3), (2, 256)])
@pytest.mark.parametrize(
    "learns", [(True, True, True), (False, True, False), (False, False, True), (True, False, False)]
)
def test_kernels_for_single_images_agree(parts, width, learns, monkeypatch):
    uploads = tuple(Gate(name, (wire,)) for name in ("RX", "RY", "RZ") for wire in range(8))
    entanglers = (Gate("CNOT", (0, 7)), Gate("CZ", (6, 2)), Gate("CNOT", (7, 3)))
    simulator = Simulator(Circuit(8, (uploads, entanglers + uploads[::-1], entanglers[1:])))
    values = [torch.randn(shape) for shape in [(2, parts, width), (2, 8, 3), (2, 48)]]
    observables, results = torch.randn(256, 3), []
    reroute(monkeypatch, tiles="single")
    monkeypatch.delattr("aeshield.quantum.cpu.tiles.run")
    for dtype in (torch.float32, torch.float64):
        tensors = [one.to(dtype, copy=True).requires_grad_(wanted) for one, wanted in zip(values, learns, strict=True)]
        means = simulator.expectations(*tensors[:2], observables.to(dtype), tensors[2])
        results.append((means, *torch.autograd.grad(means.sin().sum(), [one for one in tensors if one.requires_grad])))
    torch.testing.assert_close(*results, rtol=0, atol=2e-6, check_dtype=False)


def test_second_derivatives_match_finite_differences():
    simulator = Simulator(VQC(n_qubits=2, n_layers=2, n_classes=2, encoding="angle").circuit)
    leaves = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 1, 3), (2, 2, 3), (2, 2)]]
    assert torch.autograd.gradgradcheck(simulator, leaves, fast_mode=True)
