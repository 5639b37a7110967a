"""Triton kernels. One program holds one image's state in registers, from its pixels to its means, or back.

A circuit here is layers of `Rot`s, with a run of entanglers before, between and after them. A `Rot` is the matrix
w − i (x X + y Y + z Z), and `gates` (1 or batch, layers, qubits, 4) hold those four numbers. The k-th run is row
`blocks[k]` of `moves` (rows, amplitudes): twice the index that each amplitude comes from, plus 1 if its sign changes.

Tensors are contiguous, and one that is None is not wanted. The rest are named as in the CPU's `kernels`.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

_SIZES = ("batch", "parts", "width", "gates_stride", "n_gates", "n_layers", "n_outputs")
_kernel = triton.jit(do_not_specialize=_SIZES)  # so that it compiles once for each number of qubits


@_kernel
def forward(
    inputs: tensor,
    gates: tensor,
    blocks: tensor,
    moves: tensor,
    observables: tensor,
    finals: tensor,
    means: tensor,
    parts: int,
    width: int,
    gates_stride: int,
    n_layers: int,
    n_outputs: int,
    QUBITS: constexpr,
) -> None:
    """Write `finals`. With `observables`, normalise the inputs first, and write their `means` too."""
    image, index = tl.program_id(0).to(tl.int64), tl.arange(0, 1 << QUBITS)
    re, im = _read(inputs, image, index, parts, width)
    if observables is not None:
        re, im, _ = _normalised(re, im, index, parts, width)
    re, im = _entangle(re, im, _row(moves, blocks, index))
    for layer in range(n_layers):
        move = _row(moves, blocks + layer + 1, index)  # asked for early, so that the gates hide the wait
        for wire in tl.static_range(QUBITS):
            re, im = _turn(re, im, wire, gates + image * gates_stride + 4 * (layer * QUBITS + wire), 1)
        re, im = _entangle(re, im, move)
    _write(finals, image, index, 2, 1 << QUBITS, re, im)
    if observables is not None:
        for output in range(n_outputs):
            column = tl.load(observables + index * n_outputs + output)
            tl.store(means + image * n_outputs + output, tl.sum((re * re + im * im) * column))


@_kernel
def backward(
    inputs: tensor,
    gates: tensor,
    blocks: tensor,
    moves: tensor,
    observables: tensor,
    finals: tensor,
    cotangents: tensor,
    of_inputs: tensor,
    torques: tensor,
    batch: int,
    parts: int,
    width: int,
    gates_stride: int,
    n_layers: int,
    n_outputs: int,
    QUBITS: constexpr,
) -> None:
    """Undo the circuit, with the inverse `moves`. Each program adds to its own `torques` (programs, layers, qubits, 3).

    Only they need the state beside its cotangent: without them, the compiler drops it.
    """
    program, index = tl.program_id(0).to(tl.int64), tl.arange(0, 1 << QUBITS)
    for image in range(program, batch, tl.num_programs(0)):
        re, im = _read(finals, image, index, 2, 1 << QUBITS)
        if observables is None:
            co_re, co_im = _read(cotangents, image, index, 2, 1 << QUBITS)
        else:
            factor = tl.zeros_like(re)
            for output in range(n_outputs):
                column = tl.load(observables + index * n_outputs + output)
                factor += 2 * tl.load(cotangents + image * n_outputs + output) * column
            co_re, co_im = factor * re, factor * im
        move = _row(moves, blocks + n_layers, index)
        for layer in range(n_layers - 1, -1, -1):
            re, im = _entangle(re, im, move)
            co_re, co_im = _entangle(co_re, co_im, move)
            move = _row(moves, blocks + layer, index)
            for wire in tl.static_range(QUBITS):
                number = layer * QUBITS + wire
                if torques is not None:
                    _add_torques(re, im, co_re, co_im, wire, torques + 3 * (program * n_layers * QUBITS + number))
                re, im = _turn(re, im, wire, gates + image * gates_stride + 4 * number, -1)
                co_re, co_im = _turn(co_re, co_im, wire, gates + image * gates_stride + 4 * number, -1)
        if of_inputs is not None:
            co_re, co_im = _entangle(co_re, co_im, move)
            if observables is not None:  # a unit vector does not change along itself
                unit_re, unit_im = _read(inputs, image, index, parts, width)
                unit_re, unit_im, norm = _normalised(unit_re, unit_im, index, parts, width)
                along = tl.sum(unit_re * co_re + unit_im * co_im)
                co_re, co_im = (co_re - along * unit_re) / norm, (co_im - along * unit_im) / norm
            _write(of_inputs, image, index, parts, width, co_re, co_im)


@_kernel
def fill_gates(weights: tensor, gates: tensor, n_gates: int, BLOCK: constexpr) -> None:
    """Turn each (φ, θ, ω) into (w, x, y, z)."""
    number = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gate, exists = gates + 4 * number, number < n_gates
    phi, theta, omega = _triples(weights + 3 * number, exists)
    cos, sin, plus, minus = tl.cos(theta / 2), tl.sin(theta / 2), (phi + omega) / 2, (phi - omega) / 2
    tl.store(gate, cos * tl.cos(plus), exists)
    tl.store(gate + 1, sin * tl.sin(minus), exists)
    tl.store(gate + 2, sin * tl.cos(minus), exists)
    tl.store(gate + 3, cos * tl.sin(plus), exists)


@_kernel
def differentiate(weights: tensor, torques: tensor, of_weights: tensor, n_gates: int, BLOCK: constexpr) -> None:
    """An angle's gradient is half the torque about its axis, as the later angles of its `Rot` have turned that."""
    number = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gradient, exists = of_weights + 3 * number, number < n_gates
    _, theta, omega = _triples(weights + 3 * number, exists)
    x, y, z = _triples(torques + 3 * number, exists)
    x, y = tl.cos(omega) * x + tl.sin(omega) * y, tl.cos(omega) * y - tl.sin(omega) * x
    tl.store(gradient, (tl.cos(theta) * z + tl.sin(theta) * x) / 2, exists)
    tl.store(gradient + 1, y / 2, exists)
    tl.store(gradient + 2, z / 2, exists)


@triton.jit
def _turn(re: tensor, im: tensor, wire: constexpr, gate: tensor, direction: constexpr) -> tuple[tensor, tensor]:
    """Apply a `Rot`, or in direction −1 its inverse."""
    other_re, other_im, sign = _flipped(re, wire), _flipped(im, wire), direction * _z_signs(re, wire)
    w, x, y, z = tl.load(gate), direction * tl.load(gate + 1), sign * tl.load(gate + 2), sign * tl.load(gate + 3)
    return w * re + z * im - y * other_re + x * other_im, w * im - z * re - y * other_im - x * other_re


@triton.jit
def _add_torques(re: tensor, im: tensor, co_re: tensor, co_im: tensor, wire: constexpr, torque: tensor) -> None:
    """Add Im ⟨cotangent|P|state⟩ for P = X, Y and Z on this wire. No other program adds here, so the order is fixed."""
    other_re, other_im, sign = _flipped(re, wire), _flipped(im, wire), _z_signs(re, wire)
    x = co_re * other_im - co_im * other_re
    y = -sign * (co_re * other_re + co_im * other_im)
    z = sign * (co_re * im - co_im * re)
    x, y, z = tl.reduce((x, y, z), 0, _add_triples)  # as one, they share their barriers
    tl.atomic_add(torque, x, sem="relaxed")
    tl.atomic_add(torque + 1, y, sem="relaxed")
    tl.atomic_add(torque + 2, z, sem="relaxed")


@triton.jit
def _add_triples(x: tensor, y: tensor, z: tensor, a: tensor, b: tensor, c: tensor) -> tuple[tensor, tensor, tensor]:
    return x + a, y + b, z + c


@triton.jit
def _flipped(part: tensor, wire: constexpr) -> tensor:
    """Apply X. That is free within a thread, a shuffle within a warp, and else a trip through shared memory."""
    return tl.flip(part.reshape(1 << wire, 2, part.shape[0] >> (wire + 1)), 1).reshape(part.shape)


@triton.jit
def _z_signs(part: tensor, wire: constexpr) -> tensor:
    return tl.where((tl.arange(0, part.shape[0]) & (part.shape[0] >> (wire + 1))) == 0, 1.0, -1.0)


@triton.jit
def _entangle(re: tensor, im: tensor, move: tensor) -> tuple[tensor, tensor]:
    source, sign = move >> 1, tl.where((move & 1) == 0, 1.0, -1.0)
    return sign * tl.gather(re, source, 0), sign * tl.gather(im, source, 0)


@triton.jit
def _normalised(re: tensor, im: tensor, index: tensor, parts: int, width: int) -> tuple[tensor, tensor, tensor]:
    """Follow `embedding.normalised`, and return the norm too. In float64, no float32 square vanishes or overflows."""
    re, im = re.to(tl.float64), im.to(tl.float64)
    total = tl.sum(re * re + im * im)
    lift = tl.where(index < width, tl.where(total == 0, 1, 0), 0)
    re, im = re + lift, im + lift * (parts - 1)
    norm = tl.sqrt(tl.where(total == 0, parts * width, total))
    return (re * (1 / norm)).to(tl.float32), (im * (1 / norm)).to(tl.float32), norm.to(tl.float32)


@triton.jit
def _read(states: tensor, image: tensor, index: tensor, parts: int, width: int) -> tuple[tensor, tensor]:
    places = states + image * parts * width + index
    return tl.load(places, index < width, 0), tl.load(places + width, index < width * (parts - 1), 0)


@triton.jit
def _write(states: tensor, image: tensor, index: tensor, parts: int, width: int, re: tensor, im: tensor) -> None:
    places = states + image * parts * width + index
    tl.store(places, re, index < width)
    tl.store(places + width, im, index < width * (parts - 1))


@triton.jit
def _row(table: tensor, number: tensor, index: tensor) -> tensor:
    return tl.load(table + tl.load(number) * index.shape[0] + index)


@triton.jit
def _triples(places: tensor, exists: tensor) -> tuple[tensor, tensor, tensor]:
    first, second, third = tl.load(places, exists, 0), tl.load(places + 1, exists, 0), tl.load(places + 2, exists, 0)
    return first.to(tl.float64), second.to(tl.float64), third.to(tl.float64)
