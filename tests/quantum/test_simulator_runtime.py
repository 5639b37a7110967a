"""The frozen matrix, threads and processes."""

import copy
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from aeshield.classifiers.vqc import VQC
from aeshield.quantum import kernels
from aeshield.quantum.ansatz import layered
from aeshield.quantum.simulator import Simulator
from aeshield.quantum.threads import run_jobs


@pytest.fixture(autouse=True)
def _two_threads():
    torch.manual_seed(0)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def simulated(monkeypatch):
    """Record the size of every batch that the forward kernel runs."""
    sizes, forward = [], kernels.forward
    monkeypatch.setattr(kernels, "forward", lambda inputs, *rest: (sizes.append(len(inputs)), forward(inputs, *rest)))
    return sizes


def frozen(n_layers=60):
    return VQC(n_qubits=7, n_layers=n_layers, n_classes=3).requires_grad_(False)


def input_gradient(model, images):
    images = images.clone().requires_grad_()
    logits = model(images)
    return logits, torch.autograd.grad(logits.sum(), images)[0]


def test_matrix_is_built_once_it_pays_and_agrees_with_the_kernels(simulated):
    model, images = frozen(), torch.rand(32, 100)
    expected = input_gradient(model, images)
    assert sum(simulated) == 2 * 32
    with torch.inference_mode():
        for _ in range(10):
            model(images)
    simulated.clear()
    torch.testing.assert_close(input_gradient(model, images), expected, rtol=0, atol=1e-6)
    assert not simulated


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


def test_frozen_model_pays_for_no_weight_gradient(monkeypatch):
    monkeypatch.delattr(kernels, "backward")
    assert input_gradient(frozen(n_layers=2), torch.rand(3, 128))[1].any()


def test_same_bytes_from_several_threads_at_once():
    model, images = frozen().requires_grad_(), torch.rand(100, 128)

    def step(_):
        return torch.autograd.grad(model(images).square().sum(), model.weights)[0]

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
    simulator, state = Simulator(layered(5, 600)), torch.rand(32, 1, 32)
    weights = torch.rand(600, 5, 3, requires_grad=True)
    expected = simulator(state, weights)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not torch.equal(simulator(state, weights), expected))
    )
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


def test_new_process_gives_the_same_bytes_without_pennylane():
    script = (
        "import sys, torch; sys.modules['pennylane'] = None; torch.manual_seed(0);"
        "from aeshield.classifiers.vqc import VQC;"
        "print(VQC(n_qubits=5, n_layers=9, n_classes=2)(torch.rand(3, 32)).tolist())"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, env=environment)
    assert child.stdout.strip() == str(VQC(n_qubits=5, n_layers=9, n_classes=2)(torch.rand(3, 32)).tolist())
