"""The inner loops of `tiles`, emitted as straight-line vector code.

A tile holds the states of `LANES` images, one a lane: each amplitude is a vector of real parts and then one of
imaginary parts. `places[i]` is where amplitude i now lies in the tile. A sweep turns a few neighbouring bits of i at
once, on groups of amplitudes that stay in registers. Python's loops here run at compile time; `for_range` runs in the
kernel.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any

from llvmlite import ir
from numba.core.cgutils import for_range, for_range_slice

from aeshield.quantum.cpu.simd import (
    LANES,
    REGISTERS,
    Pointer,
    Vector,
    accumulator,
    add_neighbours,
    emitted,
    index,
    nth_vector,
    transpose,
)

PHASED_BITS = 2  # the lowest bits, whose sweep also applies the layer's phases
WIDEST_FORWARD = (REGISTERS // 2).bit_length() - 1  # a group fills half of the registers
WIDEST_BACKWARD = WIDEST_FORWARD - 1  # with its cotangents

LONGEST_SUM = 256  # groups or pairs, whose sum then joins the total: float32 loses small terms in a longer one

_PHASED_GROUP = 2**PHASED_BITS
_PARTS = (0, LANES)  # offsets of an amplitude's real and imaginary vectors


def _layer(
    builder: ir.IRBuilder,
    state: Pointer,
    layer: Any,
    n_bits: Any,
    places: Pointer,
    phases: Pointer,
    tangents: Pointer,
    sweeps: Pointer,
    n_sweeps: Any,
    *,
    inverse: bool,
) -> None:
    """Multiply a tile by a layer's phases, then by [[1, −t], [t, 1]] on each bit; or undo that, from the top bit."""
    places, phases, tangents = _rows_of(layer, n_bits, places, phases, tangents)

    def phased(sweep: _Sweep) -> None:
        with for_range_slice(builder, sweep.start, sweep.stop, index(1)) as (group, _):
            first = builder.mul(group, index(_PHASED_GROUP))
            members = sweep.members(first)
            parts = [_load(state + part, members) for part in _PARTS]
            # Swapping the two parts reverses the rotation.
            x, y = [sweep.turn(rows, inverse) for rows in parts][::-1] if inverse else parts
            for member in range(_PHASED_GROUP):
                x[member], y[member] = _rotate(x[member], y[member], *_phase(phases + first + first, member))
            for part, rows in zip(_PARTS, parts, strict=True):
                _store(state + part, members, rows if inverse else sweep.turn(rows, inverse))

    def plain(sweep: _Sweep) -> None:
        with for_range_slice(builder, sweep.start, sweep.stop, index(1)) as (group, _):
            members = sweep.members(sweep.first_of(group))
            for part in _PARTS:
                _store(state + part, members, sweep.turn(_load(state + part, members), inverse))

    _run_sweeps(sweeps, n_sweeps, places, tangents, phased, plain, WIDEST_FORWARD)


apply_layer, unapply_layer = (emitted(partial(_layer, inverse=inverse)) for inverse in (False, True))


@emitted
def undo_layer(
    builder: ir.IRBuilder,
    state: Pointer,
    cotangent: Pointer,
    layer: Any,
    n_bits: Any,
    places: Pointer,
    phases: Pointer,
    tangents: Pointer,
    sweeps: Pointer,
    n_sweeps: Any,
    phase_sums: Pointer,
    turn_sums: Pointer,
) -> None:
    """Take a state and its cotangent back through a layer, from the top bit down.

    Adds to `phase_sums` (layers, amplitudes) and `turn_sums` (layers, bits, lanes) the cross products of the two,
    which are the gradients of the angles up to known factors.
    """
    places, phases, tangents = _rows_of(layer, n_bits, places, phases, tangents)
    phase_sums += builder.shl(layer, n_bits)
    turn_sums += builder.mul(builder.mul(layer, n_bits), index(LANES))

    def unturned(sweep: _Sweep, members: list[Any], part: int) -> tuple[list[Vector], list[Vector]]:
        return sweep.unturn(_load(state + part, members), _load(cotangent + part, members))

    def phased_group(sweep: _Sweep, first: Any) -> list[Vector]:
        members = sweep.members(first)
        reals, imaginaries = (unturned(sweep, members, part) for part in _PARTS)
        crosses = []
        for member, place in enumerate(members):
            crosses.append(reals[0][member] * imaginaries[1][member] - imaginaries[0][member] * reals[1][member])
            cos, sin = _phase(phases + first + first, member)
            for tile, real, imaginary in zip((state, cotangent), reals, imaginaries, strict=True):
                # Swapping the two parts reverses the rotation.
                _store(tile + place, _PARTS[::-1], _rotate(imaginary[member], real[member], cos, sin))
        return add_neighbours(crosses, PHASED_BITS)

    def phased(sweep: _Sweep) -> None:
        with for_range_slice(builder, sweep.start, sweep.stop, index(LANES // _PHASED_GROUP)) as (group, _):
            first = builder.mul(group, index(_PHASED_GROUP))
            sums = []
            for offset in range(0, LANES, _PHASED_GROUP):
                sums += phased_group(sweep, builder.add(first, index(offset)))
            (phase_sums + first).accumulate(*add_neighbours(sums, len(sums).bit_length() - 1))
        sweep.add_crosses_to(turn_sums)

    def plain(sweep: _Sweep) -> None:
        with for_range_slice(builder, sweep.start, sweep.stop, index(1)) as (group, _):
            members = sweep.members(sweep.first_of(group))
            for part in _PARTS:
                for tile, rows in zip((state, cotangent), unturned(sweep, members, part), strict=True):
                    _store(tile + part, members, rows)
        sweep.add_crosses_to(turn_sums)

    _run_sweeps(sweeps, n_sweeps, places, tangents, phased, plain, WIDEST_BACKWARD)


@emitted
def apply_upload(
    builder: ir.IRBuilder, state: Pointer, n_bits: Any, places: Pointer, upload: Pointer, turn: Pointer
) -> None:
    """Rotate one bit by each image's own angle. `turn` holds the half angles' cosines, and then their sines."""
    cos, sin = _load(turn, _PARTS)

    def rotate(plane: list[Any]) -> None:
        x, y = _load(state, plane)
        _store(state, plane, _rotate(x, y, cos, sin))

    _for_each_plane(n_bits, places, upload, rotate)


@emitted
def undo_upload(
    builder: ir.IRBuilder,
    state: Pointer,
    cotangent: Pointer,
    n_bits: Any,
    places: Pointer,
    upload: Pointer,
    turn: Pointer,
    gradient: Pointer,
) -> None:
    """Take a state and its cotangent back through an upload, and write the gradients of its half angles."""
    cos, sin = _load(turn, _PARTS)
    crosses = accumulator(builder)
    gradient.store(Vector.zero(builder))

    def unrotate(plane: list[Any]) -> None:
        (x, y), (of_x, of_y) = _load(state, plane), _load(cotangent, plane)
        crosses.accumulate(x * of_y - y * of_x)
        _store(state, plane[::-1], _rotate(y, x, cos, sin))
        _store(cotangent, plane[::-1], _rotate(of_y, of_x, cos, sin))

    def add_up() -> None:
        gradient.accumulate(crosses.load())
        crosses.store(Vector.zero(builder))

    _for_each_plane(n_bits, places, upload, unrotate, after_block=add_up)


@emitted
def measure(
    builder: ir.IRBuilder,
    state: Pointer,
    places: Pointer,
    size: Any,
    observables: Pointer,
    n_outputs: Any,
    means: Pointer,
) -> None:
    """Write the means (outputs, lanes) of diagonal observables (amplitudes, outputs)."""
    with for_range(builder, n_outputs) as output:
        nth_vector(means, output.index).store(Vector.zero(builder))
    with for_range_slice(builder, index(0), size, index(LANES)) as (first, _):
        amplitudes = [_load(state + (places + first + offset).integer(), _PARTS) for offset in range(LANES)]
        chances = [real * real + imaginary * imaginary for real, imaginary in amplitudes]
        with for_range(builder, n_outputs) as output:
            values = _column(observables, n_outputs, first, output.index)
            terms = [value * chance for value, chance in zip(values, chances, strict=True)]
            nth_vector(means, output.index).accumulate(reduce(add, terms))


@emitted
def unmeasure(
    builder: ir.IRBuilder,
    state: Pointer,
    cotangent: Pointer,
    places: Pointer,
    size: Any,
    observables: Pointer,
    n_outputs: Any,
    of_means: Pointer,
) -> None:
    """Write the state's cotangent, given that of `measure`'s means."""
    with for_range_slice(builder, index(0), size, index(LANES)) as (first, _):
        of_chances = [accumulator(builder) for _ in range(LANES)]
        with for_range(builder, n_outputs) as output:
            of_mean = nth_vector(of_means, output.index).load()
            for total, value in zip(of_chances, _column(observables, n_outputs, first, output.index), strict=True):
                total.accumulate(value * of_mean)
        for offset, total in enumerate(of_chances):
            place, doubled = (places + first + offset).integer(), total.load() + total.load()
            _store(cotangent + place, _PARTS, [doubled * part for part in _load(state + place, _PARTS)])


@emitted
def pack(
    builder: ir.IRBuilder, tile: Pointer, places: Pointer, batch: Pointer, first: Any, size: Any, parts: Any, width: Any
) -> None:
    """Copy states of a batch (size, parts, width) into a tile. Lanes past the batch's end hold zeros."""
    zero = Vector.zero(builder)

    def copy(rows: list[Pointer], amplitudes: list[Pointer]) -> None:
        lanes = []
        for lane, row in enumerate(rows):
            exists = builder.icmp_signed("<", builder.add(first, index(lane)), size)
            lanes.append(Vector(builder, builder.select(exists, row.load().value, zero.value)))
        for amplitude, vector in zip(amplitudes, transpose(lanes), strict=True):
            amplitude.store(vector)

    _for_each_square(tile, places, batch, first, size, parts, width, copy)


@emitted
def unpack(
    builder: ir.IRBuilder, tile: Pointer, places: Pointer, batch: Pointer, first: Any, size: Any, parts: Any, width: Any
) -> None:
    """Copy a tile into states of a batch (size, parts, width)."""

    def copy(rows: list[Pointer], amplitudes: list[Pointer]) -> None:
        lanes = transpose([amplitude.load() for amplitude in amplitudes])
        for lane in reversed(range(LANES)):  # lanes past the end land on the last state, whose own lane comes later
            rows[lane].store(lanes[lane])

    _for_each_square(tile, places, batch, first, size, parts, width, copy)


class _Sweep:
    """One row (width, lowest bit, first group, end group) of a schedule, with the width known at compile time."""

    def __init__(self, row: Pointer, width: int, places: Pointer, tangents: Pointer) -> None:
        self.builder = builder = row.builder
        self.width, self.places = width, places
        self.low, self.start, self.stop = ((row + column).integer() for column in (1, 2, 3))
        self.tangents = [(tangents + self.low + bit).broadcast() for bit in range(width)]
        # `places` is affine over GF(2): setting a bit of any index XORs its place with the same step.
        ones = [places + builder.shl(index(1 << bit), self.low) for bit in range(width)]
        self.steps = [builder.xor(one.integer(), places.integer()) for one in ones]
        self.crosses = [(accumulator(builder), accumulator(builder)) for _ in range(width)]

    def first_of(self, group: Any) -> Any:
        """Return the index of a group's first amplitude."""
        return _insert_zeros(self.builder, group, self.low, self.width)

    def members(self, first: Any) -> list[Any]:
        members = [(self.places + first).integer()]
        for step in self.steps:
            members += [self.builder.xor(member, step) for member in members]
        return members

    def turn(self, rows: list[Vector], inverse: bool) -> list[Vector]:
        """Shear each bit of a group, in place."""
        for bit, tangent in enumerate(self.tangents):
            for pair in self._pairs(bit):
                x, y = pair[::-1] if inverse else pair
                rows[x], rows[y] = _shear(rows[x], rows[y], tangent)
        return rows

    def unturn(self, state: list[Vector], cotangent: list[Vector]) -> tuple[list[Vector], list[Vector]]:
        for bit in reversed(range(self.width)):
            rising, falling = self.crosses[bit]  # two sums hide the adder's latency
            for zero, one in self._pairs(bit):
                rising.accumulate(state[zero] * cotangent[one])
                falling.accumulate(state[one] * cotangent[zero])
                for rows in (state, cotangent):
                    rows[one], rows[zero] = _shear(rows[one], rows[zero], self.tangents[bit])
        return state, cotangent

    def add_crosses_to(self, sums: Pointer) -> None:
        sums += self.builder.mul(self.low, index(LANES))
        for bit, (rising, falling) in enumerate(self.crosses):
            (sums + bit * LANES).accumulate(rising.load() - falling.load())

    def _pairs(self, bit: int) -> list[tuple[int, int]]:
        return [(zero, zero | 1 << bit) for zero in range(2**self.width) if not zero >> bit & 1]


def _run_sweeps(
    sweeps: Pointer,
    n_sweeps: Any,
    places: Pointer,
    tangents: Pointer,
    phased: Callable[[_Sweep], None],
    plain: Callable[[_Sweep], None],
    widest: int,
) -> None:
    """Go through a schedule, and branch to the code for each row's width."""
    builder = sweeps.builder
    with for_range(builder, n_sweeps) as loop:
        row = sweeps + builder.mul(loop.index, index(4))
        with builder.if_else(builder.icmp_signed("==", (row + 1).integer(), index(0))) as (lowest, higher):
            with lowest:
                phased(_Sweep(row, PHASED_BITS, places, tangents))
            with higher:
                for width in range(1, widest + 1):
                    with builder.if_then(builder.icmp_signed("==", row.integer(), index(width))):
                        plain(_Sweep(row, width, places, tangents))


def _for_each_plane(
    n_bits: Any,
    places: Pointer,
    upload: Pointer,
    visit: Callable[[list[Any]], None],
    after_block: Callable[[], None] = lambda: None,
) -> None:
    """Visit the places (x, y) of each pair of vectors that an upload (bit, x, y, x, y) rotates, below 2**n_bits."""
    builder, one = places.builder, index(1)
    bit, *corners = ((upload + column).integer() for column in range(5))
    step = builder.xor((places + builder.shl(one, bit)).integer(), places.integer())
    offsets = [
        builder.or_(builder.mul(builder.lshr(corner, one), step), builder.mul(builder.and_(corner, one), index(LANES)))
        for corner in corners
    ]
    pairs = builder.shl(one, builder.sub(n_bits, one))
    block = builder.select(builder.icmp_signed("<", pairs, index(LONGEST_SUM)), pairs, index(LONGEST_SUM))
    with for_range_slice(builder, index(0), pairs, block) as (first, _):
        with for_range_slice(builder, first, builder.add(first, block), one) as (pair, _):
            place = (places + _insert_zeros(builder, pair, bit, 1)).integer()
            for plane in (offsets[:2], offsets[2:]):
                visit([builder.xor(place, offset) for offset in plane])
        after_block()


def _insert_zeros(builder: ir.IRBuilder, number: Any, low: Any, count: int) -> Any:
    above = builder.and_(number, builder.shl(index(-1), low))
    return builder.or_(builder.shl(above, index(count)), builder.xor(number, above))


def _for_each_square(
    tile: Pointer,
    places: Pointer,
    batch: Pointer,
    first: Any,
    size: Any,
    parts: Any,
    width: Any,
    copy: Callable[[list[Pointer], list[Pointer]], None],
) -> None:
    """Visit `LANES` amplitudes of as many states at a time. States past the batch's end stand on its last one."""
    builder = tile.builder
    last, starts = builder.sub(size, index(1)), []
    for lane in range(LANES):
        row = builder.add(first, index(lane))
        row = builder.select(builder.icmp_signed("<", row, last), row, last)
        starts.append(batch + builder.mul(row, builder.mul(parts, width)))
    with for_range(builder, parts) as part, for_range_slice(builder, index(0), width, index(LANES)) as (column, _):
        rows = [start + builder.add(builder.mul(part.index, width), column) for start in starts]
        plane = tile + builder.mul(part.index, index(LANES))
        copy(rows, [plane + (places + column + offset).integer() for offset in range(LANES)])


def _rows_of(layer: Any, n_bits: Any, places: Pointer, phases: Pointer, tangents: Pointer) -> tuple[Pointer, ...]:
    builder = places.builder
    start = builder.shl(layer, n_bits)
    return places + start, phases + start + start, tangents + builder.mul(layer, n_bits)


def _column(table: Pointer, n_columns: Any, first: Any, column: Any) -> list[Vector]:
    """Broadcast one column's entries in `LANES` rows."""
    builder = table.builder
    top = table + builder.mul(first, n_columns) + column
    return [(top + builder.mul(index(row), n_columns)).broadcast() for row in range(LANES)]


def _phase(phases: Pointer, member: int) -> tuple[Vector, Vector]:
    return (phases + 2 * member).broadcast(), (phases + 2 * member + 1).broadcast()


def _shear(x: Vector, y: Vector, tangent: Vector) -> tuple[Vector, Vector]:
    return x - tangent * y, y + tangent * x


def _rotate(x: Vector, y: Vector, cos: Vector, sin: Vector) -> tuple[Vector, Vector]:
    return cos * x - sin * y, cos * y + sin * x


def _load(tile: Pointer, places: Any) -> list[Vector]:
    return [(tile + place).load() for place in places]


def _store(tile: Pointer, places: Any, rows: Any) -> None:
    for place, row in zip(places, rows, strict=True):
        (tile + place).store(row)
