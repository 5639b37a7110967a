"""Routes, threads and processes."""

import copy
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from numba.core.codegen import get_host_cpu_features

from aeshield.classifiers.vqc import VQC
from aeshield.defenses.qae import QAE
from aeshield.quantum import simulator
from aeshield.quantum.cpu.plan import Plan
from aeshield.quantum.cpu.simd import LANES
from aeshield.quantum.cpu.threads import run_jobs
from aeshield.quantum.model import layered
from aeshield.quantum.simulator import Simulator


@pytest.fixture(autouse=True)
def _two_threads():
    torch.manual_seed(0)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def frozen(n_layers=120):
    return VQC(n_qubits=7, n_layers=n_layers, n_classes=3).requires_grad_(False)


def input_gradient(model, images):
    images = images.clone().requires_grad_()
    logits = model(images)
    return logits, torch.autograd.grad(logits.sum(), images)[0]


def test_matrix_is_built_once_and_agrees_with_the_kernels(simulated):
    model, images = frozen(), torch.rand(32, 100)
    expected = input_gradient(copy.deepcopy(model).requires_grad_(), images)
    with torch.inference_mode():
        model(images)
    torch.testing.assert_close(input_gradient(model, images), expected, rtol=0, atol=1e-6)
    assert simulated == [32, 100]


ROUTES = {
    "tiles": (dict(n_qubits=5, n_layers=3), (3, 32)),
    "matrix": (dict(n_qubits=7, n_layers=120), (32, 128)),
    "forms": (dict(n_qubits=7, n_layers=120), (32, 8)),
    "single": (dict(n_qubits=13, n_layers=1), (1, 100)),
    "density": (dict(n_qubits=2, n_layers=1, encoding="angle", noise={"depolarizing": 0.1}), (3, 2)),
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_first_call_and_the_thousandth_give_the_same_bytes_as_a_fresh_copy(route, monkeypatch):
    (options, shape), taken, choose = ROUTES[route], set(), simulator.choose_route
    model, images = VQC(n_classes=3, **options).requires_grad_(False), torch.rand(shape)
    monkeypatch.setattr(simulator, "choose_route", lambda *given: taken.add(found := choose(*given)) or found)
    first = input_gradient(model, images)
    assert route in taken
    for count in range(1000):
        model(torch.rand(1 + count % 40 * (route != "single"), shape[1]))
    torch.testing.assert_close(input_gradient(model, images), first, rtol=0, atol=0)
    model.weights.data[0, 0, 1] += 0.5
    edited = input_gradient(model, images)
    assert not torch.equal(edited[0], first[0])
    torch.testing.assert_close(edited, input_gradient(copy.deepcopy(model), images), rtol=0, atol=0)


def test_shallow_circuit_is_never_a_matrix(simulated):
    frozen(n_layers=2)(torch.rand(1000, 128))
    assert sum(simulated) == 1000


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.weights.add_(0.1),
        lambda model: model.weights.data[3, 2, 1].add_(0.5),
        lambda model: model.weights.numpy().fill(1),
        lambda model: model.load_state_dict(frozen().state_dict()),
    ],
)
def test_matrix_is_never_stale(edit, simulated):
    model, images = frozen(), torch.rand(500, 128)
    before = model(images)
    assert sum(simulated) == 128
    edit(model)
    expected = copy.deepcopy(model).requires_grad_()(images)
    assert (expected - before).abs().max() > 1e-3
    torch.testing.assert_close(model(images), expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("is_frozen", [True, False])
@pytest.mark.parametrize("encoding", ["amplitude", "reuploading"])
def test_attack_pays_for_no_weight_gradient(encoding, is_frozen, monkeypatch):
    model = VQC(n_qubits=10, n_layers=20, n_classes=3, encoding=encoding)
    images = torch.rand(3, *model.image_shape, requires_grad=True)
    expected = torch.autograd.grad(model(images).sum(), [images, model.weights])[0]
    monkeypatch.delattr(Plan, "new_sums")
    torch.testing.assert_close(input_gradient(model.requires_grad_(not is_frozen), images)[1], expected)
    model.loss_and_gradients(images, torch.arange(3), of="images")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_no_state_is_kept_for_a_layer(dtype):
    def kept(n_layers):
        sizes, images = [], torch.rand(20, 256, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()), lambda _: None):
            VQC(n_qubits=8, n_layers=n_layers, n_classes=2).to(dtype)(images)
        return sum(size for size in sizes if size >= images.numel())

    assert 0 < kept(2) == kept(12)


@pytest.mark.parametrize(
    "build",
    [
        lambda: VQC(n_qubits=13, n_layers=2, n_classes=2),
        lambda: VQC(n_qubits=13, n_layers=2, n_classes=2, encoding="reuploading"),
        lambda: QAE(n_qubits=13, n_layers=1),
    ],
)
def test_wide_circuits_give_the_same_in_chunks(build, simulated, monkeypatch):
    model = build()
    images = torch.rand(2 * LANES + 3, *model.image_shape, requires_grad=True)

    def answers():
        outputs = model(images)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return *outputs, *torch.autograd.grad(sum(one.mean() for one in outputs), [images, *model.parameters()])

    torch.set_num_threads(1)
    expected = answers()
    monkeypatch.setattr("aeshield.quantum.chunks._BYTES_A_CHUNK", 1)
    simulated.clear()
    torch.testing.assert_close(answers(), expected, rtol=0, atol=1e-6)
    assert simulated[0] == LANES


@pytest.mark.parametrize("batch", [1, 3])
def test_twenty_qubits_match_a_closed_form(batch):
    # With no entanglers and only RYs, a wire reads the cosine of all its angles together.
    model = VQC(n_qubits=20, n_layers=1, n_classes=20, encoding="angle", topology="none")
    model.weights.data[..., ::2] = 0
    features = torch.rand(batch, 20, requires_grad=True)
    logits, angles = model(features), torch.pi * features + model.weights[0, :, 1]
    of_features, of_weights = torch.autograd.grad(logits.sum(), [features, model.weights])
    expected = angles.cos(), -angles.sin(), -angles.sin().sum(0, keepdim=True)
    torch.testing.assert_close(
        (logits, of_features / torch.pi, of_weights[..., 1]), expected, rtol=0, atol=1e-4 * batch
    )


def test_same_bytes_from_several_threads_at_once():
    model, images = frozen().requires_grad_(), torch.rand(100, 128)

    def step(_):
        by_autograd = torch.autograd.grad(model(images).square().sum(), model.weights)
        return torch.cat([*by_autograd, *model.loss_and_gradients(images, torch.arange(100) % 3).gradients])

    expected = step(None)
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(gradient, expected) for gradient in pool.map(step, range(12)))
    torch.set_num_threads(1)
    torch.testing.assert_close(step(None), expected)


def test_jobs_run_at_the_same_time_and_their_errors_come_back():
    meeting = threading.Barrier(2, timeout=20)

    def job(number):
        meeting.wait()
        if number == 1:
            raise KeyError(number)

    with pytest.raises(KeyError):
        run_jobs(job, 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_runs_on_its_own_threads():
    # Deep enough for two threads, and too small for torch's own OpenMP, which hangs after a fork.
    deep, state = Simulator(layered(5, 600)), torch.rand(32, 1, 32)
    weights = torch.rand(600, 5, 3, requires_grad=True)
    expected = deep(state, weights)

    def compare():
        torch.set_num_threads(2)
        sys.exit(not torch.equal(deep(state, weights), expected))

    child = multiprocessing.get_context("fork").Process(target=compare)
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


def large_steps():
    """Gradients on enough numbers that torch's own operations would use its threads too."""
    torch.manual_seed(0)
    vqc, qae, images = VQC(n_qubits=10, n_layers=9, n_classes=2), QAE(n_qubits=10, n_layers=2), torch.rand(70, 1024)
    logits = vqc(qae(images)[0])
    return [gradient.tolist() for gradient in torch.autograd.grad(logits.mean(), [vqc.weights, qae.weights])]


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_worker_process_gives_the_same_gradients(method):
    expected = large_steps()
    with multiprocessing.get_context(method).Pool(1) as pool:
        torch.testing.assert_close(pool.apply_async(large_steps).get(120), expected, rtol=0, atol=1e-6)


def test_torch_keeps_its_threads():
    torch.set_num_threads(3)
    expected = large_steps()
    assert torch.get_num_threads() == 3
    torch.set_num_threads(1)
    torch.testing.assert_close(large_steps(), expected, rtol=0, atol=1e-6)


def run_script(script, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert child.returncode == 0, child.stderr
    return child.stdout.strip()


def test_new_process_gives_the_same_bytes_without_pennylane():
    script = (
        "import sys, torch; sys.modules['pennylane'] = None; torch.manual_seed(0);"
        "from aeshield.classifiers.vqc import VQC;"
        "model, images = VQC(n_qubits=5, n_layers=9, n_classes=2), torch.rand(3, 32);"
        "print(model(images).tolist()); model.double()(images)"
    )
    assert run_script(script) == str(VQC(n_qubits=5, n_layers=9, n_classes=2)(torch.rand(3, 32)).tolist())


@pytest.mark.skipif("+avx2" not in get_host_cpu_features(), reason="needs AVX2")
def test_kernels_for_avx2_agree_with_plain_torch():
    script = """
import copy, torch
from aeshield import VQC
from aeshield.quantum.cpu.simd import LANES
assert LANES == 8
torch.manual_seed(0)
for n_qubits, encoding, batch in [(2, "amplitude", 19), (6, "reuploading", 9), (11, "amplitude", 9), (8, "angle", 1)]:
    ours = VQC(n_qubits=n_qubits, n_layers=3, n_classes=2, encoding=encoding)
    images = torch.rand(batch, *ours.image_shape, requires_grad=True)
    for learns in (True, False):
        answers = []
        for model in (ours.requires_grad_(learns), copy.deepcopy(ours).double()):
            logits, leaves = model(images), [images, model.weights][: 1 + learns]
            answers.append([logits, *torch.autograd.grad(logits.sum(), leaves)])
        torch.testing.assert_close(*answers, rtol=0, atol=2e-5, check_dtype=False)
        labels, of = torch.arange(batch) % 2, "weights" if learns else "images"
        steps = [one.loss_and_gradients(images, labels, of=of) for one in (ours, model)]
        torch.testing.assert_close(*steps, rtol=0, atol=2e-5, check_dtype=False)
"""
    run_script(script, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")
