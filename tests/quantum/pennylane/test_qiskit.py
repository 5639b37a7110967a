"""`from_qiskit` and `from_qasm`, against Qiskit's own networks and state vectors."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import PauliEvolutionGate, efficient_su2, real_amplitudes, z_feature_map, zz_feature_map
from qiskit.circuit.random import random_circuit
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from torch.testing import assert_close

import aeshield
from aeshield import from_qasm, from_qiskit

CLOSE = dict(rtol=0, atol=2e-5)


def probabilities(circuit, values):
    return torch.tensor(Statevector(circuit.assign_parameters(values)).probabilities()).float()


def test_an_estimator_network_has_the_same_values_and_gradients_and_takes_its_weights_back(tmp_path):
    features, ansatz = zz_feature_map(3, reps=1), real_amplitudes(3, reps=3)  # θ[10] sorts before θ[2] as text
    network = EstimatorQNN(
        circuit=features.compose(ansatz),
        input_params=list(features.parameters)[::-1],
        weight_params=ansatz.parameters,
        observables=[SparsePauliOp(["IIZ", "XYI", "III"], [0.5, -1, 2]), Pauli("-ZII")],
        estimator=StatevectorEstimator(),
        default_precision=0,
        input_gradients=True,
    )
    theirs, inputs = TorchConnector(network), torch.rand(2, 3, requires_grad=True)
    aeshield.save(from_qiskit(theirs), tmp_path / "model.safetensors")
    ours = aeshield.load(tmp_path / "model.safetensors").requires_grad_()
    assert_close(ours(inputs), theirs(inputs), **CLOSE)
    gradients = (torch.autograd.grad(model(inputs).square().sum(), [inputs, model.weight]) for model in (ours, theirs))
    assert_close(*gradients, rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(interpret=lambda x: x % 3, output_shape=3),
        dict(interpret=lambda x: (x % 2, x // 4), output_shape=(2, 2)),
    ],
)
@pytest.mark.parametrize("measured", [None, [2, 0]])
def test_a_sampler_network_has_the_same_probabilities(options, measured):
    features, ansatz = z_feature_map(3), efficient_su2(3, reps=1)
    circuit = features.compose(ansatz)
    if measured:
        circuit = QuantumCircuit(3, 2).compose(circuit)
        circuit.measure(measured, [0, 1])
    sampler = StatevectorSampler(default_shots=20_000, seed=0)
    network = SamplerQNN(
        circuit=circuit, input_params=features.parameters, weight_params=ansatz.parameters, sampler=sampler, **options
    )
    model, inputs = from_qiskit(network), torch.rand(1, 3)
    expected = network.forward(inputs.numpy(), model.weight.detach().numpy())
    assert_close(model(inputs), torch.tensor(expected).float(), rtol=0, atol=0.015)


@pytest.mark.parametrize("seed", range(4))
def test_random_gates_and_expressions_give_qiskits_state(seed):
    x, w = ParameterVector("x", 2), Parameter("w")
    features = QuantumCircuit(4)
    features.initialize([0.6, 0.8j], 2)
    features.u(x[0].sin() * x[1], (x[1] + 2).log(), x[0] ** 2 / 3, 0)
    features.crx(abs(x[0] - 1).exp() * (x[1] - 0.5).sign() - (x[1] / 9).arccos(), 0, 3)
    ansatz = random_circuit(4, 4, max_operands=3, seed=seed)
    ansatz.rzz(1 - w.arctan(), 1, 2)
    ansatz.h(range(4))
    model, inputs = from_qiskit(features, ansatz, weights=[0.7]), torch.rand(2)
    expected = probabilities(features.compose(ansatz), {w: 0.7, x: inputs.tolist()})
    assert_close(model(inputs), expected, **CLOSE)


def test_amplitudes_are_in_qiskits_order_and_can_be_certified():
    ansatz, inputs = real_amplitudes(3, reps=1), torch.rand(4, 8)
    observables, weights = [Pauli("IIZ"), Pauli("XZI")], np.arange(6.0)
    states = [Statevector((row / row.norm()).numpy()).evolve(ansatz.assign_parameters(weights)) for row in inputs]
    expected = torch.tensor([[state.expectation_value(each).real for each in observables] for state in states]).float()
    for model in (
        from_qiskit(raw_feature_vector(8), ansatz, observables=observables, weights=weights),
        from_qasm(qasm2.dumps(ansatz.assign_parameters(weights)), observables=observables),
    ):
        assert_close(model(inputs), expected, **CLOSE)
        witness = aeshield.certify(model, inputs, expected.argmax(1)).witness
        assert (model(witness).argmax(1) != expected.argmax(1)).all()


def test_no_qubit_is_taken_for_a_clean_helper_and_a_reading_is_of_its_own_register():
    circuit, inputs = QuantumCircuit(5, 5), torch.rand(32)
    circuit.mcx([0, 1, 2], 3)
    expected = Statevector((inputs / inputs.norm()).numpy()).evolve(circuit).probabilities()
    assert_close(from_qiskit(circuit.measure_all(inplace=False))(inputs), torch.tensor(expected).float(), **CLOSE)


def test_a_trotter_step_is_not_passed_off_as_the_exact_gate():
    circuit = QuantumCircuit(1)
    circuit.append(PauliEvolutionGate(SparsePauliOp(["X", "Z"]), Parameter("t")), [0])
    with pytest.raises(ValueError, match="only approximately"):
        from_qiskit(circuit, input_params=["t"])
    found = from_qiskit(circuit.decompose(), input_params=["t"], observables={"Z": 2.0})(torch.tensor([0.3]))
    assert_close(found, 2 * torch.tensor([0.6]).cos())


def test_openqasm_3_keeps_the_order_in_which_its_parameters_are_declared(tmp_path):
    circuit = zz_feature_map(3, reps=1).compose(real_amplitudes(3, reps=3, parameter_prefix="z"))
    (tmp_path / "circuit.qasm").write_text(qasm3.dumps(circuit.measure_all(inplace=False)))
    model, inputs = from_qasm(tmp_path / "circuit.qasm", input_params=["_x_0_", "_x_1_", "_x_2_"]), torch.rand(3)
    assert_close(model(inputs), probabilities(circuit, [*inputs.tolist(), *model.weight.tolist()]), **CLOSE)


HEAD = 'OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; creg c[2]; h q[0]; '


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_qasm(HEAD + "measure q[0] -> c[0]; x q[0];"), "mid-circuit, as on qubit 0"),
        (lambda: from_qasm(HEAD + "reset q[0];"), "mid-circuit"),
        (lambda: from_qasm(HEAD + "measure q[0] -> c[0]; if (c == 1) x q[1];"), "if_else"),
        (lambda: from_qasm(HEAD + "nonsense q[0];"), "no OpenQASM 2.*nonsense"),
        (lambda: from_qasm(HEAD + "creg d[1]; measure q[0] -> c[0]; measure q[1] -> d[0];"), "several registers"),
        (lambda: from_qasm(HEAD + "opaque odd a; odd q[0];"), "odd"),
        (lambda: from_qasm("circuit.qasm"), "pathlib.Path"),
        (lambda: from_qasm(HEAD, observables=Pauli("Z")), "2 qubits, and an observable 1"),
        (lambda: from_qiskit(z_feature_map(2)), r"input_params: it has x\[0\], x\[1\]"),
        (lambda: from_qiskit(z_feature_map(2), input_params=["y"]), "unlike y"),
        (lambda: from_qiskit(z_feature_map(2), real_amplitudes(2), weights=[1]), "has 8 weights"),
        (lambda: from_qiskit(QuantumCircuit(30)), "at most 20"),
    ],
)
def test_what_cannot_be_imported_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
