"""The simulators under `jax.jit`: TensorCircuit-NG and PennyLane, in complex64.

The loss and its gradient compile as one function, with the layers in a `scan` and the batch in a `vmap`. Each `Rot` is
one matrix, and all are made at once ahead of the scan. All wires' ⟨Z⟩ are one product with the probabilities.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simulators.points import Point, Problem, Task

jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing a call to another thread slows the small ones

Layer = Callable[[Array, Array], Array]  # from a state, and a matrix for each wire, to the next state


def task_for(simulator: str, point: Point, problem: Problem) -> Task:
    jax.clear_caches()
    layer = (_tensorcircuit if simulator == "tensorcircuit" else _pennylane)(point.qubits)
    bits = np.arange(2**point.qubits)[:, None] >> np.arange(point.qubits)[::-1] & 1
    readout = np.float32(1 - bits[:, -1] if point.workload == "qae" else 1 - 2 * bits[:, : point.classes])

    def one_image(parameters: list[Array], image: Array) -> Array:
        weights, *uploads = parameters
        matrices = _rot(*jnp.moveaxis(weights, -1, 0))
        if uploads:  # each image's RY joins the Rot that follows it
            angles = uploads[0] * image + uploads[1]
            matrices = (matrices[..., None] * _rot(0 * angles, angles, 0 * angles)[..., None, :, :]).sum(-2)
            state = jnp.zeros(2**point.qubits).at[0].set(1)
        else:
            state = image / jnp.linalg.norm(image)
        final, _ = jax.lax.scan(lambda state, row: (layer(state, row), None), state.astype(jnp.complex64), matrices)
        return (final.real**2 + final.imag**2) @ readout

    model = jax.vmap(one_image, (None, 0))

    def loss(parameters: list[Array], inputs: Array, labels: Array) -> tuple[Array, Array]:
        outputs = model(parameters, inputs)
        if point.workload == "qae":
            return 1 - outputs.mean(), outputs
        return -jnp.take_along_axis(jax.nn.log_softmax(outputs), labels[:, None], 1).mean(), outputs

    @jax.jit
    def step(parameters: list[Array], inputs: Array, labels: Array) -> list[Array]:
        if point.workload == "infer":
            return [model(parameters, inputs)]
        gradients, outputs = jax.grad(loss, int(point.workload == "attack"), has_aux=True)(parameters, inputs, labels)
        return [outputs, *jax.tree.leaves(gradients)]

    arguments = jax.device_put(tuple(problem))
    return Task(lambda: [result.block_until_ready() for result in step(*arguments)])


def _rot(phi: Array, theta: Array, omega: Array) -> Array:
    cos, sin = jnp.cos(theta / 2), jnp.sin(theta / 2)
    plus, minus = jnp.exp(0.5j * (phi + omega)), jnp.exp(0.5j * (phi - omega))
    return jnp.stack([plus.conj() * cos, -minus * sin, minus.conj() * sin, plus * cos], -1).reshape(*phi.shape, 2, 2)


def _tensorcircuit(n_qubits: int) -> Layer:
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex64")

    def layer(state: Array, matrices: Array) -> Array:
        circuit = tc.Circuit(n_qubits, inputs=state)
        for wire in range(n_qubits):
            circuit.any(wire, unitary=matrices[wire])
        for wire in range(n_qubits):
            circuit.cnot(wire, (wire + 1) % n_qubits)
        return circuit.state()

    return layer


def _pennylane(n_qubits: int) -> Layer:
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=n_qubits), interface="jax", diff_method="backprop")
    def layer(state: Array, matrices: Array) -> Any:
        qml.StatePrep(state, range(n_qubits), validate_norm=False)
        for wire in range(n_qubits):
            qml.QubitUnitary(matrices[wire], wire)
        for wire in range(n_qubits):
            qml.CNOT([wire, (wire + 1) % n_qubits])
        return qml.state()

    return layer
