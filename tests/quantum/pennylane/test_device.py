"""`aeshield.qubit` against `default.qubit`, and under PennyLane's own suite for devices."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp
from pennylane.exceptions import DeviceError
from scipy.sparse import csr_matrix
from scipy.stats import unitary_group
from torch.autograd.functional import jacobian

from aeshield import from_pennylane
from aeshield.quantum.pennylane import structure

GENERATOR = np.random.default_rng(0)
START = unitary_group.rvs(32, random_state=0)[0]
TEMPLATES = {
    qml.AngleEmbedding: [(3,)],
    qml.IQPEmbedding: [(3,)],
    qml.QAOAEmbedding: [(3,), (2, 6)],
    qml.BasicEntanglerLayers: [(2, 3)],
    qml.StronglyEntanglingLayers: [(2, 3, 3)],
    qml.SimplifiedTwoDesign: [(3,), (1, 2, 2)],
    qml.ArbitraryUnitary: [(15,)],
    qml.SpecialUnitary: [(15,)],
}


def both(function, *, wires=None, **options):
    return [
        qml.QNode(function, qml.device(name, wires=wires), **options) for name in ("aeshield.qubit", "default.qubit")
    ]


def assert_same(function, *arguments, **options):
    ours, theirs = (node(*arguments) for node in both(function, **options))
    for one, other in zip(
        *(each if isinstance(each, tuple | list) else [each] for each in (ours, theirs)), strict=True
    ):
        assert (np.shape(one), getattr(one, "dtype", None)) == (np.shape(other), getattr(other, "dtype", None))
        np.testing.assert_allclose(qml.math.toarray(one), qml.math.toarray(other), atol=2e-5)


def gate_of(kind, scale):
    """Make a gate with random parameters or, at scale 0, with those at which a decomposition might leave gates out."""
    if kind in TEMPLATES:
        shapes = TEMPLATES[kind]
        return kind(*(scale * GENERATOR.normal(size=shape) for shape in shapes), [3, 0, 1][: 3 - (shapes == [(15,)])])
    matrix = unitary_group.rvs(4, random_state=GENERATOR) if scale else np.eye(4, dtype=complex)
    special = {
        qml.QubitUnitary: lambda: kind(matrix, [3, 0]),
        qml.ControlledQubitUnitary: lambda: kind(matrix, [1, 3, 0], control_values=[0]),
        qml.DiagonalQubitUnitary: lambda: kind(np.exp(1j * scale * GENERATOR.normal(size=4)), [3, 0]),
        qml.PauliRot: lambda: kind(scale * GENERATOR.normal(), "XIYZ", [3, 0, 1, 2]),
        qml.MultiControlledX: lambda: kind([3, 0, 1, 2], control_values=[1, 0, 1]),
        qml.BasisState: lambda: kind(scale * np.array([1, 0, 1]), [3, 0, 1]),
        qml.BasisEmbedding: lambda: kind(scale * np.array([1, 1, 0]), [3, 0, 1]),
    }
    if kind in special:
        return special[kind]()
    wires = [3, 0, 1, 2][: kind.num_wires if isinstance(kind.num_wires, int) else 2]
    return kind(*(scale * GENERATOR.normal(size=kind.num_params)), wires=wires)


@pytest.mark.parametrize("kind", sorted(structure.KEPT_WHOLE, key=str), ids=lambda kind: kind.__name__)
def test_one_compilation_serves_all_parameters_of_a_gate_its_inverse_and_its_controlled_form(kind):
    def circuit(gates):
        qml.StatePrep(START, range(5))
        for gate in gates:
            qml.apply(gate)
        return qml.state()

    for scale in (0, 1):
        gates = gate_of(kind, scale), qml.adjoint(gate_of(kind, scale)), qml.ctrl(gate_of(kind, scale), 4, [0])
        known = set(structure.runner_for.cache)
        assert_same(circuit, gates)
    assert set(structure.runner_for.cache) == known


@pytest.mark.parametrize("shots", ["None", "20000"])
def test_pennylanes_own_suite_passes(shots, tmp_path):
    """docs/importing.md explains what it skips."""
    command = ["pl-device-test", "--device", "aeshield.qubit", "--shots", shots, "-q", "-p", "no:cacheprovider"]
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    run = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(re.findall(r"(\d+) passed", run.stdout)[-1]) > 350


def test_tapes_that_differ_in_any_detail_share_no_compilation():
    big = np.diag(np.arange(64.0))
    variants = [
        lambda: (qml.PauliRot(0.3, "XY", [0, 1]), qml.Z(0)),
        lambda: (qml.PauliRot(0.3, "ZY", [0, 1]), qml.Z(0)),
        lambda: (qml.PauliRot(0.3, "ZY", [1, 0]), qml.Z(0)),
        lambda: (qml.ctrl(qml.U3(1.0, 2.0, 3.0, 0), [1, 2], [0, 1]), qml.Z(0)),
        lambda: (qml.ctrl(qml.U3(1.0, 2.0, 3.0, 0), [1, 2], [1, 0]), qml.Z(0)),
        *(lambda z=z: (qml.pow(qml.SWAP([0, 1]), z), qml.Z(0)) for z in (0.3, 0.6)),
        *(lambda c=c: (qml.H(0), c * qml.Z(0) + qml.X(1)) for c in (1.0, 1.001)),
        *(lambda c=c: (qml.H(0), qml.Hamiltonian([c, 1.0], [qml.Z(0), qml.X(1)])) for c in (1.0, 1.001)),
        *(lambda b=b: (qml.H(0), qml.Projector([b], [1])) for b in (0, 1)),
        *(lambda c=c: (qml.H(0), qml.Hermitian(big + c * (big == 30), range(6))) for c in (0, 9)),
    ]

    def circuit(variant):
        qml.StatePrep(START, range(5))
        return qml.expval(variant()[1])

    for variant in variants:
        assert_same(circuit, variant)


def body(x):
    qml.RY(x, "b")
    qml.CRX(0.7, ["b", 0])
    qml.PhaseShift(2 * x, 0)
    qml.IsingXY(0.4, [0, "a"])


MEASUREMENTS = {
    "state": qml.state,
    "all probabilities": qml.probs,
    "several": lambda: (
        qml.probs([0, "b"]),
        qml.expval(qml.Y(0)),
        qml.var(qml.X(0) @ qml.Z("a")),
        qml.expval(qml.I(0)),
    ),
    "another basis": lambda: qml.probs(op=qml.X(0) @ qml.Y("a")),
    "a density matrix": lambda: (qml.density_matrix(["a", "b"]), qml.purity(0), qml.vn_entropy("b")),
    "a product": lambda: qml.var(qml.Hermitian(np.array([[1, 2j], [-2j, 3]]), 0) @ qml.H("b")),
    "a sparse matrix": lambda: qml.expval(qml.SparseHamiltonian(csr_matrix(np.eye(4)[::-1]), [0, "b"])),
}


@pytest.mark.parametrize("wires", [None, ["a", "idle", 0, "b"]])
@pytest.mark.parametrize("measure", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_measurements_have_the_same_values_shapes_and_types(measure, wires):
    for x in (0.3, np.array([0.3]), np.array([0.3, 1.2, 2.0]), torch.tensor([0.3, 1.2]), pnp.array(0.3)):
        if not (measure is MEASUREMENTS["a sparse matrix"] and isinstance(x, torch.Tensor)):
            assert_same(lambda x: body(x) or measure(), x, wires=wires)


@pytest.mark.parametrize("measure", [qml.state, qml.probs, lambda: qml.expval(qml.Z(1))])
def test_a_first_state_in_float32_gives_the_same_types(measure):
    assert_same(lambda x: qml.AmplitudeEmbedding(x, [0, 1], normalize=True) and measure(), torch.rand(3, 4))


def test_one_input_on_many_wires_has_the_same_values_and_gradients():
    def circuit(weights):
        for wire in range(12):
            qml.RX(weights[wire, 0], wire)
            qml.CRY(weights[wire, 1], [wire, wire + 1])
        return qml.probs([12, 3])

    weights = torch.rand(12, 2, dtype=torch.float64) + 2
    ours, theirs = ((node(weights), jacobian(node, weights)) for node in both(circuit))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)


def layered(features, weights, phases):
    qml.StatePrep(qml.math.exp(1j * phases) / 2, [2, 0])
    qml.AngleEmbedding(features, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))


@pytest.mark.parametrize("method", ["best", "adjoint"])
@pytest.mark.parametrize(
    "measure",
    [
        lambda _: qml.probs([1, 2]),
        lambda _: qml.state(),
        lambda w: qml.expval(qml.Hamiltonian([w[0, 0, 0], w[1, 1, 1]], [qml.X(0), qml.Z(1)])),
    ],
)
def test_gradients_under_autograd_and_torch(measure, method):
    def circuit(features, weights, phases):
        layered(features, weights, phases)
        return measure(weights)

    def cost_on(node):
        return lambda *arguments: qml.math.sum(qml.math.real((1 + 2j) * qml.math.sin(node(*arguments))))

    ours, theirs = qml.QNode(circuit, qml.device("aeshield.qubit"), diff_method=method), both(circuit)[1]
    values = [GENERATOR.normal(size=shape) for shape in ((3,), (2, 3, 3), (4,))]
    expected = qml.grad(cost_on(theirs))(*map(pnp.array, values))
    leaves = [torch.tensor(each, requires_grad=True) for each in values]
    for found in (
        qml.grad(cost_on(ours))(*map(pnp.array, values)),
        torch.autograd.grad(cost_on(ours)(*leaves), leaves),
    ):
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, other, atol=2e-5)


def test_lists_of_parameters_and_of_options():
    def circuit(x):
        qml.AngleEmbedding([x[0], 2 * x[1]], [0, 1])
        qml.IQPEmbedding(x, range(3), pattern=[[0, 2], [1, 0]])
        qml.StronglyEntanglingLayers([[[0.1, 0.2, 0.3]] * 3], range(3), ranges=[2])
        return qml.expval(qml.X(0))

    np.testing.assert_allclose(*(qml.grad(node)(pnp.array([0.3, 1.0, 2.0])) for node in both(circuit)), atol=1e-5)


@pytest.mark.parametrize(
    "gate",
    [
        lambda x: qml.evolve(0.5 * qml.X(0) @ qml.Y(2), x[..., 0]),
        lambda x: qml.exp(qml.X(0) + qml.Z(1), 1j * x[..., 0]),
        lambda x: qml.exp(qml.Y(1), x[..., 0]),  # which is not unitary
        lambda x: qml.FermionicSWAP(x[..., 0], [1, 2]),
        lambda x: qml.MultiControlledX(range(4), work_wires=[4]),
        lambda x: qml.BasicEntanglerLayers(x[..., None, :], range(3)),
        lambda x: qml.adjoint(qml.StronglyEntanglingLayers(x[..., None, None, :], [1])),
        lambda x: qml.QAOAEmbedding(x[..., :2], x[..., None, :], [0, 1]),
        lambda x: qml.AngleEmbedding(x[..., :1].expand_as(x) + torch.ones(3).to(x) * x.data, range(3)),
    ],
)
def test_gates_with_a_batch_of_parameters_on_the_device_and_imported(gate):
    def circuit(inputs):
        qml.AngleEmbedding(inputs, range(3), "Y")
        gate(inputs)
        return qml.probs(range(3))

    ours, theirs = both(circuit)
    imported = from_pennylane(qml.qnn.TorchLayer(theirs, {}), torch.rand(3, 3))
    inputs = torch.rand(2, 3, dtype=torch.float64)
    *found, expected = ((each(inputs), jacobian(each, inputs)) for each in (ours, imported, theirs))
    torch.testing.assert_close(found, [expected] * 2, rtol=0, atol=1e-5)


def test_a_sparse_observable_has_its_gradient():
    observable = qml.SparseHamiltonian(csr_matrix(np.diag([1.0, -1])), 0)
    node = qml.QNode(lambda x: qml.RX(x, 0) and qml.expval(observable), qml.device("aeshield.qubit"))
    assert qml.grad(node)(pnp.array(1.0)) == pytest.approx(-np.sin(1), abs=1e-5)
    with pytest.raises(DeviceError, match="Finite differences"):
        qml.gradients.finite_diff(node)(pnp.array(1.0))


def test_samples_follow_the_closed_form_and_the_seed():
    def circuit(x):
        qml.RY(x, "a")
        qml.CNOT(["a", "b"])
        return qml.sample(), qml.counts(wires="b"), qml.expval(qml.Z("a"))

    def run():
        return qml.set_shots(qml.QNode(circuit, qml.device("aeshield.qubit", wires=["b", "c", "a"], seed=1)), 4000)(1.0)

    samples, counts, mean = run()
    assert samples.shape == (4000, 3)
    assert (samples[:, 0] == samples[:, 2]).all()
    assert not samples[:, 1].any()
    assert counts["1"] == samples[:, 0].sum()
    assert mean == pytest.approx(np.cos(1), abs=0.05)
    assert (run()[0] == samples).all()


def test_with_shots_the_gradient_is_by_parameter_shift():
    node = qml.QNode(lambda x: qml.RX(x, 0) and qml.expval(qml.Z(0)), qml.device("aeshield.qubit", seed=0))
    assert qml.grad(qml.set_shots(node, 10_000))(pnp.array(1.0)) == pytest.approx(-np.sin(1), abs=0.03)


@pytest.mark.parametrize(("of_device", "of_node"), [({"c_dtype": complex}, {}), ({}, {"max_diff": 2})])
def test_second_derivatives_come_in_double_precision(of_device, of_node):
    device = qml.device("aeshield.qubit", **of_device)
    node = qml.QNode(lambda x: qml.RX(x, 0) and qml.expval(qml.Z(0)), device, **of_node)
    in_torch = torch.autograd.functional.hessian(node, torch.tensor(1.0, dtype=torch.float64))
    assert [in_torch.item(), qml.grad(qml.grad(node))(pnp.array(1.0))] == pytest.approx([-np.cos(1)] * 2, abs=1e-12)


@pytest.mark.parametrize(
    ("gate", "options", "error", "message"),
    [
        (lambda: qml.BitFlip(0.1, 0), {}, DeviceError, "BitFlip.*not supported with aeshield.qubit"),
        (lambda: qml.QFT(range(21)), {}, ValueError, "at most 20"),
        (lambda: None, {"diff_method": "finite-diff"}, DeviceError, "Finite differences"),
        (lambda: qml.measure(0, postselect=1), {"shots": 10}, DeviceError, "fill-shots"),
    ],
)
def test_what_cannot_run_is_named(gate, options, error, message):
    def circuit(x):
        qml.RX(x, 0)
        gate()
        return qml.expval(qml.Z(0))

    with pytest.raises(error, match=message):
        qml.QNode(circuit, qml.device("aeshield.qubit"), **options)(pnp.array(1.0))


def test_a_second_derivative_on_the_kernels_is_refused():
    node = qml.QNode(lambda x: qml.RX(x, 0) and qml.expval(qml.Z(0)), qml.device("aeshield.qubit"))
    with pytest.raises(NotImplementedError, match="max_diff"):
        qml.grad(qml.grad(node))(pnp.array(1.0))
    with pytest.raises(NotImplementedError):
        torch.autograd.functional.hessian(node, torch.tensor(1.0))
