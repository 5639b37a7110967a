"""The GPU's kernels. Without a GPU they run in Triton's interpreter, on the smaller circuits."""

import copy
import os

import pytest
import torch
from test_portable import MODELS, answers

from aeshield import QAE, VQC
from aeshield.core.runtime import set_backend
from aeshield.quantum import gpu, portable
from aeshield.quantum.circuit import Circuit, Gate
from aeshield.quantum.simulator import Simulator

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


@pytest.fixture(autouse=True)
def _on_gpu_kernels(monkeypatch):
    torch.manual_seed(0)
    if not HAS_GPU:
        monkeypatch.setattr("aeshield.quantum.simulator._on_kernels", lambda weights: False)
        monkeypatch.setattr(gpu.GpuProgram, "takes", lambda self, weights: weights.dtype == torch.float32)
    yield
    set_backend("numba")


def assert_matches_pennylane(model, images, monkeypatch, *, atol=2e-5):
    set_backend("pennylane")
    expected = answers(copy.deepcopy(model).double(), images.double().requires_grad_())
    set_backend("numba")
    monkeypatch.delattr("aeshield.quantum.reference.evolve")
    monkeypatch.delattr("aeshield.quantum.portable.evolve")
    model, images = model.to(DEVICE), images.to(DEVICE).requires_grad_()
    for found in (answers(model, images), answers(model.requires_grad_(False), images)):
        torch.testing.assert_close(
            found, expected[: len(found)], rtol=0, atol=atol, check_dtype=False, check_device=False
        )


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model_matches_pennylane(name, monkeypatch):
    build, width = MODELS[name]
    assert_matches_pennylane(build(), torch.rand(2, width), monkeypatch)


@needs_gpu
@pytest.mark.parametrize("n_qubits", range(1, gpu.MOST_FUSED_QUBITS + 1))
def test_every_width_matches_pennylane(n_qubits, monkeypatch):
    model = VQC(n_qubits=n_qubits, n_layers=3, n_classes=2)
    assert_matches_pennylane(model, torch.rand(5, 2**n_qubits - n_qubits // 2), monkeypatch, atol=1e-5)


@needs_gpu
@pytest.mark.parametrize(
    "build", [lambda: VQC(n_qubits=10, n_layers=100, n_classes=10), lambda: QAE(n_qubits=10, n_layers=4)]
)
def test_the_studies_circuits_match_pennylane(build, monkeypatch):
    assert_matches_pennylane(build(), torch.rand(4, 1024), monkeypatch, atol=5e-5 if build().kind == "qae" else 1e-5)


@needs_gpu
@pytest.mark.parametrize(("n_qubits", "dtype"), [(gpu.MOST_FUSED_QUBITS + 1, torch.float32), (6, torch.float64)])
def test_plain_torch_runs_what_the_kernels_do_not(n_qubits, dtype):
    model, images = VQC(n_qubits=n_qubits, n_layers=2, n_classes=3), torch.rand(3, 50, requires_grad=True)
    expected = answers(model, images)
    found = answers(model.to("cuda", dtype), images.to("cuda", dtype))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5, check_dtype=False, check_device=False)


@pytest.mark.parametrize(("parts", "width"), [(1, 3), (2, 8)])
def test_uploads_and_entanglers_in_any_order(parts, width):
    opening = tuple(Gate(name, (wire,)) for name, wire in [("RX", 0), ("RY", 2), ("RZ", 0), ("RY", 0), ("RX", 1)])
    entanglers = Gate("CNOT", (0, 2)), Gate("CZ", (1, 2)), Gate("CNOT", (2, 1))
    circuit = Circuit(3, (entanglers + opening, (*entanglers[1:], Gate("RZ", (2,)), entanglers[0])))
    leaves = [torch.randn(shape, device=DEVICE, requires_grad=True) for shape in [(2, parts, width), (1, 3, 3), (2, 6)]]
    direction, results = torch.randn(2, 2, 8, device=DEVICE), []
    for final in (Simulator(circuit)(*leaves), portable.evolve(circuit, *leaves)):
        results.append((final, *torch.autograd.grad(final, leaves, direction)))
    torch.testing.assert_close(*results, rtol=0, atol=2e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about NaN
def test_black_tiny_huge_and_broken_images_follow_the_rules():
    model, image = VQC(n_qubits=2, n_layers=1, n_classes=2).to(DEVICE).requires_grad_(False), torch.rand(3)
    rows = [torch.zeros(3), torch.ones(3), image, 1e-30 * image, 1e30 * image, image * torch.tensor([1, torch.nan, 1])]
    logits, gradients = answers(model, torch.stack([*rows, image + torch.inf]).to(DEVICE).requires_grad_())
    torch.testing.assert_close((logits[0], gradients[0]), (logits[1], gradients[1]))
    torch.testing.assert_close(logits[3:5], logits[2].expand(2, -1))
    assert logits.isnan().all(1).tolist() == [False] * 5 + [True] * 2


def test_more_images_than_programs_add_up(monkeypatch):
    model, images = VQC(n_qubits=2, n_layers=1, n_classes=2).to(DEVICE), torch.rand(5, 4, device=DEVICE)
    expected = answers(copy.deepcopy(model).double(), images.double().requires_grad_())
    monkeypatch.setattr(gpu, "_MOST_PROGRAMS", 2)
    torch.testing.assert_close(answers(model, images.requires_grad_()), expected, rtol=0, atol=2e-6, check_dtype=False)


@pytest.mark.parametrize("encoding", ["amplitude", "reuploading"])
def test_an_empty_batch(encoding):
    model = VQC(n_qubits=2, n_layers=1, n_classes=2, image_shape=(1, 1, 2), encoding=encoding).to(DEVICE)
    logits, _, of_weights, *_ = answers(model, torch.rand(0, 2, device=DEVICE, requires_grad=True))
    assert logits.shape == (0, 2)
    assert of_weights.tolist() == torch.zeros(1, 2, 3).tolist()


def test_an_attack_pays_for_no_gradient_of_the_weights(monkeypatch):
    model, images = VQC(n_qubits=2, n_layers=1, n_classes=2).to(DEVICE), torch.rand(2, 4, device=DEVICE)
    _, expected, _ = answers(model, images.requires_grad_())
    monkeypatch.delattr("aeshield.quantum.gpu_kernels.differentiate")
    torch.testing.assert_close(torch.autograd.grad(model(images).sin().sum(), images)[0], expected)


def test_second_derivatives_are_refused():
    model = VQC(n_qubits=2, n_layers=1, n_classes=2).to(DEVICE)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(model(torch.rand(2, 4, device=DEVICE)).sum(), model.weights, create_graph=True)


@needs_gpu
def test_a_step_gives_the_same_bytes_again_under_autocast_and_from_a_cuda_graph():
    model = VQC(n_qubits=10, n_layers=20, n_classes=10).cuda()
    images = torch.rand(3000, 1024, device="cuda", requires_grad=True)
    expected = [one.detach() for one in answers(model, images)]
    with torch.autocast("cuda"):
        assert all(map(torch.equal, answers(model, images), expected))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # which fails if a call waits for the GPU
        replayed = answers(model, images)
    graph.replay()
    assert all(map(torch.equal, replayed, expected))
