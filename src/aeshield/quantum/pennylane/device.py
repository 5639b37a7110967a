"""`qml.device("aeshield.qubit")`: any QNode on our simulator."""

from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.devices import ExecutionConfig, preprocess
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.qubit import measure_final_state
from pennylane.exceptions import DeviceError
from pennylane.measurements import ProbabilityMP
from scipy.sparse import issparse
from torch import Tensor

from aeshield.core.torch_modes import eager
from aeshield.quantum.imported.runner import Runner
from aeshield.quantum.pennylane.decomposition import exponential_parts, preparations
from aeshield.quantum.pennylane.interfaces import call
from aeshield.quantum.pennylane.observables import is_readable, is_sparse, width_of
from aeshield.quantum.pennylane.structure import Parted, is_dense, is_kept_whole, runner_for

NAME = "aeshield.qubit"
_PRECISIONS = {np.dtype(np.complex64): torch.float32, np.dtype(np.complex128): torch.float64}
_OUR_METHODS = ("best", "backprop", "adjoint")  # to torch it is backpropagation, and inside it is the adjoint method
_LEAST_DIFFERENCE = 1e-3  # the step below which float32 leaves a finite difference under three digits
_LEAST_GAP = 1e-6  # between two tapes' parameters, that float32 can tell


@simulator_tracking
@single_tape_support
class Device(qml.devices.Device):
    """A state-vector simulator. With `c_dtype=numpy.complex128`, or a QNode's `max_diff=2`, it runs in plain torch.

    `seed` fixes the samples, as on `default.qubit`: by default it is drawn from NumPy's global generator.
    """

    name = NAME

    def __init__(self, wires: Any = None, shots: Any = None, *, seed: Any = "global", c_dtype: Any = np.complex64):
        super().__init__(wires=wires, shots=shots)
        if np.dtype(c_dtype) not in _PRECISIONS:
            raise DeviceError(f"c_dtype must be numpy.complex64 or numpy.complex128, got {c_dtype}.")
        self._dtype = _PRECISIONS[np.dtype(c_dtype)]
        is_global = isinstance(seed, str) and seed == "global"
        self._rng = np.random.default_rng(np.random.randint(2**31) if is_global else seed)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        method = execution_config.gradient_method if execution_config else "best"
        if circuit is not None and (circuit.shots or any(map(is_sparse, circuit.measurements))):
            return False  # PennyLane measures those in NumPy
        return method in _OUR_METHODS

    def supports_vjp(self, execution_config: Any = None, circuit: Any = None) -> bool:
        return self.supports_derivatives(execution_config, circuit)

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        config = config or ExecutionConfig()
        if config.gradient_method in (qml.gradients.finite_diff, qml.gradients.spsa_grad):
            self._check_differences(config.gradient_keyword_arguments.get("h", 0))
        method = "backprop" if config.gradient_method in _OUR_METHODS else config.gradient_method
        return replace(
            config,
            gradient_method=method,
            use_device_gradient=method == "backprop",
            use_device_jacobian_product=False,
            grad_on_execution=False,
            mcm_config=replace(config.mcm_config, mcm_method="deferred"),
        )

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        mode = execution_config and execution_config.mcm_config.postselect_mode
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(preprocess.validate_device_wires, self.wires, name=NAME)
        pipeline.add_transform(qml.defer_measurements)
        pipeline.add_transform(_break_down, fills_shots=mode == "fill-shots")
        pipeline.add_transform(preprocess.validate_measurements, name=NAME, sample_measurements=_is_sampled)
        return pipeline

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        config = execution_config or ExecutionConfig()
        if len(circuits) > 1 and 0 < (gap := _gap_between(*circuits[:2])) < _LEAST_GAP:
            self._check_differences(gap)  # as from `qml.gradients.finite_diff`, of which the device hears nothing
        needs_more = config.gradient_method == "backprop" and config.derivative_order > 1  # than the kernels have
        return tuple(self._run(tape, torch.float64 if needs_more else self._dtype) for tape in circuits)

    @eager
    def _run(self, tape: Any, dtype: torch.dtype) -> Any:
        """Means and probabilities are read in the kernels. PennyLane measures all else from their final state."""
        if not all(measurement.wires or measurement.obs is not None for measurement in tape.measurements):
            tape = tape.map_to_standard_wires()
            (tape,), _ = preprocess.validate_device_wires(tape, qml.wires.Wires(range(tape.num_wires or 1)))
        labels = tuple(tape.wires) or (0,)
        reads = not tape.shots and tape.measurements and all(map(_is_fixed, tape.measurements))
        parted = Parted.of(tape if reads else tape.copy(measurements=[]))
        is_batched, runners = any(group.is_batched for group in parted.groups), list[Runner]()

        def simulate(stacks: list[Tensor]) -> Tensor:
            runners.append(runner := runner_for(parted, stacks, labels, dtype))
            rows = (runner if reads else runner.final_states)(*parted.arguments(stacks)).to(_precision(tape))
            return rows if is_batched else rows[0]

        found = call(simulate, parted.stacks())
        if reads:
            return _shared_out(found, tape.measurements)
        wires = {labels[place]: wire for wire, place in enumerate(runners[0].program.places)}
        state = found[..., 0] + 1j * found[..., 1]
        if tape.shots:  # sampling wants a norm that is closer to 1 than float32 keeps it
            state = np.asarray(qml.math.toarray(state), complex)
            state = state / np.linalg.norm(state, axis=-1, keepdims=True)
        measured = tape.copy(operations=[], measurements=[each.map_wires(wires) for each in tape.measurements])
        state = qml.math.reshape(state, (*state.shape[:-1], *[2] * len(wires)))
        return measure_final_state(measured, state, is_batched, rng=self._rng)

    def _check_differences(self, step: float) -> None:
        if self._dtype is torch.float32 and step < _LEAST_DIFFERENCE:
            raise DeviceError(
                f"Finite differences on {NAME} would be float32's rounding alone. Leave diff_method out, or give "
                f"gradient_kwargs={{'h': …}} of at least {_LEAST_DIFFERENCE}, or the device c_dtype=numpy.complex128."
            )


@qml.transform
def _break_down(tape: Any, *, fills_shots: bool) -> Any:
    """Let PennyLane reduce a tape to the operations that are kept whole, and refuse by name what it cannot."""
    if tape.shots and not fills_shots and any(isinstance(each, qml.Projector) for each in tape.operations):
        raise DeviceError(f"{NAME} keeps every shot of a post-selection. Give the QNode postselect_mode='fill-shots'.")
    starts = [key for key, start in preparations(tape.operations).items() if is_dense(start.data[0])]
    decompose = partial(preprocess.decompose, name=NAME, decomposer=_parts, skip_initial_state_prep=False)
    return decompose(tape, lambda operation: is_kept_whole(operation) or id(operation) in starts)


def _parts(operation: Any) -> list[Any]:
    if any(map(issparse, operation.data)):
        raise DeviceError(f"{operation.name} with a sparse array is not supported with {NAME}. Make it dense.")
    if isinstance(operation, qml.ops.Exp):
        return exponential_parts(operation)
    if operation.has_matrix and not operation.has_decomposition:
        return [qml.QubitUnitary(operation.matrix(), operation.wires)]
    return operation.decomposition()


def _gap_between(*tapes: Any) -> float:
    first, second = ([each for gate in tape.operations for each in gate.data] for tape in tapes)
    pairs = [[np.asarray(qml.math.toarray(each)) for each in pair] for pair in zip(first, second, strict=False)]
    return max(
        (abs(1.0 * one - other).max() for one, other in pairs if one.size and one.shape == other.shape), default=0
    )


def _is_sampled(measurement: Any) -> bool:
    kinds = qml.measurements
    return isinstance(measurement, kinds.SampleMeasurement | kinds.ClassicalShadowMP | kinds.ShadowExpvalMP)


def _is_fixed(measurement: Any) -> bool:
    """An observable that is trained, or that has a batch of its own, is no part of a tape's structure."""
    data = getattr(measurement.obs, "data", ())
    is_constant = not data or not (any(map(qml.math.requires_grad, data)) or measurement.obs.batch_size)
    return is_constant and is_readable(measurement)


def _precision(tape: Any) -> torch.dtype:
    """Answer as `default.qubit` does: in double, but for states and probabilities after a first state in single."""
    first = tape.operations[0] if tape.operations else None
    is_single = isinstance(first, qml.StatePrep) and first.data[0].dtype in (torch.float32, torch.complex64)
    return torch.float32 if is_single and all(each.obs is None for each in tape.measurements) else torch.float64


def _shared_out(columns: Any, measurements: list[Any]) -> Any:
    ends = pairwise(accumulate(map(width_of, measurements), initial=0))
    results = tuple(
        columns[..., start:end] if isinstance(measurement, ProbabilityMP) else columns[..., start][()]
        for measurement, (start, end) in zip(measurements, ends, strict=True)
    )
    return results if len(results) > 1 else results[0]
