"""`from_qiskit` and `from_qasm`. Qiskit reads and breaks down a circuit, and it is then imported as PennyLane's are."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pennylane as qml
import sympy
import torch
from torch import Tensor

from aeshield.core.model import Shape
from aeshield.core.seeds import seeded
from aeshield.quantum.circuit import check_qubits
from aeshield.quantum.imported.model import Imported
from aeshield.quantum.pennylane.convert import from_pennylane

_GATES = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "cx": qml.CNOT, "cz": qml.CZ}
_FUNCTIONS = {name: getattr(torch, name) for name in ("sin", "cos", "tan", "exp", "log", "sqrt", "sign", "abs")}
_FUNCTIONS |= {"arcsin": torch.asin, "arccos": torch.acos, "arctan": torch.atan, "conjugate": torch.conj}
_NO_GATES = ("barrier", "delay", "id")


def from_qiskit(
    circuit: Any,
    ansatz: Any = None,
    *,
    input_params: Sequence[Any] | None = None,
    weight_params: Sequence[Any] | None = None,
    observables: Any = None,
    interpret: Callable[[int], Any] | None = None,
    output_shape: int | Sequence[int] | None = None,
    weights: Any = None,
    image_shape: Shape | None = None,
) -> Imported:
    """Return a module that computes exactly what a Qiskit network estimates. Its one parameter is called `weight`.

    Args:
        circuit: an `EstimatorQNN` or a `SamplerQNN`; a `TorchConnector` or a fitted classifier around one, which
            brings its weights; a feature map, with its `ansatz`; or a whole circuit, with its `input_params`.
        input_params: parameters or their names, in order. With none, the inputs are the first state's amplitudes.
        weight_params: likewise. Those of one kind are enough.
        observables: one output each. Without them, the outputs are the probabilities of the readings.
        interpret: groups the readings, as in a `SamplerQNN`.
        output_shape: the number of those groups.
        weights: by default uniform in (−1, 1), as a `TorchConnector` draws them.
    """
    if (network := getattr(circuit, "neural_network", None)) is not None:
        own = circuit.weight.detach() if hasattr(circuit, "state_dict") else circuit.weights
        circuit, weights = network, own if weights is None else weights
    if hasattr(network := circuit, "weight_params"):
        circuit, input_params, weight_params = network.circuit, network.input_params, network.weight_params
        observables = getattr(network, "observables", None) if observables is None else observables
        if interpret is None:
            interpret, output_shape = getattr(network, "interpret", None), network.output_shape
    if not isinstance(circuit, _optional("qiskit").QuantumCircuit):
        raise TypeError(f"from_qiskit takes a QuantumCircuit, or a network of one; got {type(circuit).__name__}.")
    if ansatz is not None:
        input_params, weight_params = input_params or circuit.parameters, weight_params or ansatz.parameters
        circuit = circuit.compose(ansatz)
    check_qubits(circuit.num_qubits)
    if circuit.layout is not None and observables is None:
        raise ValueError("This circuit is laid out for a device, which moves its qubits. Pass it as it was before.")
    inputs, trained = _parameters(circuit, input_params, weight_params)
    apply_gates, read = _gates_of(circuit, inputs, trained)
    measure = _measurements(circuit.num_qubits, read, observables, interpret, output_shape)

    def function(inputs: Tensor, weight: Tensor) -> list[Any]:
        apply_gates(inputs, weight)
        return measure()

    start = 2 * torch.rand(len(trained)) - 1 if weights is None else torch.as_tensor(weights).float()
    if start.shape != (len(trained),):
        raise ValueError(f"This circuit has {len(trained)} weights, got an array of shape {tuple(start.shape)}.")
    node = qml.QNode(function, qml.device("default.qubit", wires=circuit.num_qubits))
    layer = qml.qnn.TorchLayer(node, {"weight": (len(trained),)}, {"weight": start})
    with seeded("example"):
        example = 0.1 + 0.8 * torch.rand(2, len(inputs) or 2**circuit.num_qubits)
    model = from_pennylane(layer, example, image_shape=image_shape)
    if output_shape is not None and observables is None:
        model.config["output_shape"] = np.atleast_1d(output_shape).tolist()
    return model


def from_qasm(source: str | Path, **options: Any) -> Imported:
    """Import OpenQASM 2 or 3, as text or from a path, with the keywords of `from_qiskit`.

    Only version 3 has parameters. Those of its `input`s that `input_params` does not name are the weights, in the
    order in which they are declared.
    """
    text = source.read_text(encoding="utf-8-sig") if isinstance(source, Path) else source
    if not (version := re.search(r"\bOPENQASM\s+(\d)", text)):
        raise ValueError("OpenQASM starts with its version, as in `OPENQASM 3;`. To read a file, pass a pathlib.Path.")
    qasm2, openqasm3, importer = map(_optional, ("qiskit.qasm2", "openqasm3", "qiskit_qasm3_import"))
    try:
        if version[1] == "2":
            circuit = qasm2.loads(text, include_path=(), custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)
            statements = []
        else:
            circuit, statements = importer.convert(tree := openqasm3.parse(text)), tree.statements
    except (qasm2.QASM2ParseError, openqasm3.parser.QASM3ParsingError, importer.ConversionError) as error:
        raise ValueError(f"This is no OpenQASM {version[1]} that Qiskit reads: {error}") from error
    declared = [each.identifier.name for each in statements if isinstance(each, openqasm3.ast.IODeclaration)]
    for given, other in (("input_params", "weight_params"), ("weight_params", "input_params")):
        if options.get(given) is not None:
            options.setdefault(other, [n for n in declared if circuit.has_parameter(n) and n not in options[given]])
    return from_qiskit(circuit, **options)


def _optional(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise ImportError(f"This needs {module}: pip install 'aeshield[qiskit]'.") from None


def _parameters(circuit: Any, inputs: Any, weights: Any) -> tuple[list[str], list[str]]:
    """Return the names of the inputs and of the weights, each in its order."""
    names = [parameter.name for parameter in circuit.parameters]
    if names and inputs is None and weights is None:
        raise ValueError(f"Say which of this circuit's parameters are its input_params: it has {', '.join(names[:9])}.")
    inputs, weights = (None if given is None else list(map(str, given)) for given in (inputs, weights))
    inputs = [name for name in names if name not in (weights or ())] if inputs is None else inputs
    weights = [name for name in names if name not in inputs] if weights is None else weights
    if sorted([*inputs, *weights]) != sorted(names):
        odd = [name for name in (*inputs, *weights, *names) if [*inputs, *weights].count(name) != (name in names)]
        raise ValueError(
            f"input_params and weight_params must name each parameter of the circuit once, unlike {odd[0]}."
        )
    return inputs, weights


def _gates_of(circuit: Any, inputs: list[str], weights: list[str]) -> tuple[Callable[..., None], dict[int, int]]:
    """Return a function of inputs and weights that queues the gates, and the qubit that each classical bit reads."""
    circuit, amplitudes, names = circuit.copy(), None, [*inputs, *weights]

    def wires_of(step: Any) -> list[int]:
        return [circuit.find_bit(qubit).index for qubit in step.qubits]

    if len(circuit) and circuit[0].name == "ParameterizedInitialize":  # `raw_feature_vector`
        first = circuit.data.pop(0)
        amplitudes = [_formula(each, names) for each in first.params], wires_of(first)
    elif not inputs:
        amplitudes = [], list(range(circuit.num_qubits))
    if circuit.has_control_flow_op():
        name = next(step.name for step in circuit if step.is_control_flow())
        raise ValueError(f"from_qiskit takes no control flow, such as this circuit's {name}.")
    circuit = _broken_down(circuit, is_prepared=bool(amplitudes))
    registers = {circuit.find_bit(step.clbits[0]).registers[0][0] for step in circuit if step.name == "measure"}
    if len(registers) > 1:
        raise ValueError("This circuit is measured into several registers, so a reading is no one number. Use one.")
    gates, read, touched = [], dict[int, int](), {*amplitudes[1]} if amplitudes else set()
    for step in circuit:
        wires = wires_of(step)
        if step.name in _NO_GATES or (step.name == "reset" and touched.isdisjoint(wires)):
            continue
        if step.name == "measure":
            read[circuit.find_bit(step.clbits[0]).registers[0][1]] = wires[0]
        elif step.name not in _GATES or not set(read.values()).isdisjoint(wires):
            raise ValueError(f"from_qiskit takes no reset or measurement in mid-circuit, as on qubit {wires[0]}.")
        else:
            gates.append((_GATES[step.name], [_formula(angle, names) for angle in step.params], wires))
            touched.update(wires)

    def apply_gates(features: Tensor, weight: Tensor) -> None:
        values = [*(features.unbind(-1) if inputs else ()), *weight]
        if amplitudes:
            formulas, wires = amplitudes
            state = torch.stack([formula(values) for formula in formulas], -1) if formulas else features
            qml.AmplitudeEmbedding(state, wires[::-1], normalize=True)  # Qiskit's first qubit is the lowest bit
        for gate, angles, wires in gates:
            gate(*(angle(values) for angle in angles), wires=wires)

    return apply_gates, read


def _broken_down(circuit: Any, *, is_prepared: bool) -> Any:
    """Let Qiskit reduce a circuit to our gates, and check on one state that it did so exactly."""
    qiskit, generator = _optional("qiskit"), np.random.default_rng(0)
    try:
        broken = qiskit.transpile(circuit, basis_gates=[*_GATES], optimization_level=0, qubits_initially_zero=False)
    except qiskit.transpiler.TranspilerError as error:
        raise ValueError(f"Qiskit cannot break this circuit down into rotations and CNOTs: {error}") from None
    size, states = 2**circuit.num_qubits, _optional("qiskit.quantum_info")
    start = states.random_statevector(size, seed=0) if is_prepared else states.Statevector.from_int(0, size)
    values = dict(zip(circuit.parameters, generator.uniform(0.1, 0.9, circuit.num_parameters), strict=True))
    with suppress(qiskit.QiskitError, TypeError):  # at a measurement in mid-circuit, or outside a function's domain
        bound = (each.assign_parameters(values, strict=False) for each in (circuit, broken))
        first, second = (start.evolve(each.remove_final_measurements(inplace=False)) for each in bound)
        if "reset" not in broken.count_ops() and not first.equiv(second, atol=1e-5):
            raise ValueError(
                "Qiskit breaks this circuit down only approximately, as it does a PauliEvolutionGate of terms that do "
                "not commute. Pass circuit.decompose() to import that approximation."
            )
    return broken


def _formula(angle: Any, names: list[str]) -> Callable[[Sequence[Tensor]], Any]:
    """Turn one of Qiskit's expressions into a function of the values of all parameters."""
    places = {parameter.name: names.index(parameter.name) for parameter in getattr(angle, "parameters", ())}
    if not places:
        return lambda _, constant=float(angle): constant  # type: ignore[misc]
    if str(angle) in places:
        return lambda values: values[places[str(angle)]]
    symbols = list((expression := angle.sympify()).free_symbols)
    function = sympy.lambdify(symbols, expression, [_FUNCTIONS, "numpy"], dummify=True)
    return lambda values: function(*(values[places[symbol.name]] for symbol in symbols))


def _measurements(
    n_qubits: int, read: dict[int, int], observables: Any, interpret: Any, output_shape: Any
) -> Callable[[], list[Any]]:
    if observables is not None:
        is_several = isinstance(observables, list | tuple | _optional("qiskit.quantum_info").PauliList)
        several = observables if is_several else [observables]
        sentences = [_sentence(observable, n_qubits) for observable in several]
        return lambda: [qml.expval(sentence.operation(wire_order=[0])) for sentence in sentences]
    read = read or {qubit: qubit for qubit in range(n_qubits)}
    bits = sorted(read, reverse=True)  # a reading's first bit is its lowest
    wires = [read[bit] for bit in bits]
    readings = ((np.arange(2 ** len(bits))[:, None] >> np.arange(len(bits))[::-1] & 1) << bits).sum(1).tolist()
    if interpret is not None and output_shape is None:
        raise ValueError("interpret needs an output_shape.")
    shape = np.atleast_1d(2 << max(bits) if output_shape is None else output_shape)
    columns = np.array([np.ravel_multi_index(np.atleast_1d((interpret or int)(each)), shape) for each in readings])
    if np.array_equal(columns, np.arange(math.prod(shape))):
        return lambda: [qml.probs(wires)]
    table = qml.measurements.ExpectationMP
    return lambda: [table(wires=qml.wires.Wires(wires), eigvals=1.0 * (columns == c)) for c in range(math.prod(shape))]


def _sentence(observable: Any, n_qubits: int) -> Any:
    kinds = _optional("qiskit.quantum_info")
    readers = {
        kinds.Operator: kinds.SparsePauliOp.from_operator,
        kinds.SparseObservable: kinds.SparsePauliOp.from_sparse_observable,
        dict: lambda words: kinds.SparsePauliOp.from_list(words.items()),
    }
    words = readers.get(type(observable), kinds.SparsePauliOp)(observable).simplify(atol=0, rtol=0)
    if words.num_qubits != n_qubits:
        raise ValueError(f"The circuit has {n_qubits} qubits, and an observable {words.num_qubits}.")
    return qml.pauli.PauliSentence(
        {
            qml.pauli.PauliWord(dict(zip(qubits, letters, strict=True))): complex(coefficient).real
            for letters, qubits, coefficient in words.to_sparse_list()
        }
    )
