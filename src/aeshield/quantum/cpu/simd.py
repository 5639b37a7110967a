"""Vectors of floats in LLVM's IR, with Python's operators. LLVM splits them where the processor's are narrower."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = get_host_cpu_features() if _CHOSEN is None else _CHOSEN
LANES, REGISTERS = (16, 32) if "+avx512f" in _FEATURES.split(",") else (8, 16)

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LANE_NUMBERS = ir.VectorType(ir.IntType(32), LANES)
_INDEX = ir.IntType(64)
_FUSE = ("contract",)


@dataclass(frozen=True)
class Vector:
    builder: ir.IRBuilder
    value: ir.Value

    @classmethod
    def zero(cls, builder: ir.IRBuilder) -> "Vector":
        return cls(builder, _VECTOR(None))

    def __add__(self, other: "Vector") -> "Vector":
        return Vector(self.builder, self.builder.fadd(self.value, other.value, flags=_FUSE))

    def __sub__(self, other: "Vector") -> "Vector":
        return Vector(self.builder, self.builder.fsub(self.value, other.value, flags=_FUSE))

    def __mul__(self, other: "Vector") -> "Vector":
        return Vector(self.builder, self.builder.fmul(self.value, other.value, flags=_FUSE))

    def shuffle(self, other: "Vector", lanes: Sequence[int]) -> "Vector":
        """Pick lanes from this vector followed by the other."""
        return Vector(self.builder, self.builder.shuffle_vector(self.value, other.value, _LANE_NUMBERS(list(lanes))))


@dataclass(frozen=True)
class Pointer:
    """A place in a contiguous array. Offsets count elements, and are ints or IR values."""

    builder: ir.IRBuilder
    address: ir.Value

    def __add__(self, offset: Any) -> "Pointer":
        return Pointer(self.builder, self.builder.gep(self.address, [index(offset)]))

    def integer(self) -> ir.Value:
        return self.builder.zext(self.builder.load(self.address), _INDEX)

    def broadcast(self) -> Vector:
        first = self.builder.insert_element(_VECTOR(ir.Undefined), self.builder.load(self.address), index(0))
        vector = Vector(self.builder, first)
        return vector.shuffle(vector, [0] * LANES)

    def load(self) -> Vector:
        return Vector(self.builder, self.builder.load(self._as_vector(), align=4))

    def store(self, vector: Vector) -> None:
        self.builder.store(vector.value, self._as_vector(), align=4)

    def accumulate(self, vector: Vector) -> None:
        self.store(self.load() + vector)

    def _as_vector(self) -> ir.Value:
        return self.builder.bitcast(self.address, _VECTOR.as_pointer())


def emitted(emit: Callable[..., None]) -> Any:
    """Make `emit(builder, ...)` callable from a kernel, with its arguments in one tuple. Arrays arrive as pointers."""

    def typed(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> None:
            values = []
            for position, kind in enumerate(arguments):
                value = builder.extract_value(packed[0], position)
                if isinstance(kind, types.Array):
                    values.append(Pointer(builder, context.make_array(kind)(context, builder, value).data))
                else:
                    values.append(context.cast(builder, value, kind, types.int64))
            emit(builder, *values)

        return types.void(arguments), generate

    return intrinsic(typed)


def nth_vector(vectors: Pointer, number: Any) -> Pointer:
    return vectors + vectors.builder.mul(number, index(LANES))


def index(value: Any) -> ir.Value:
    return _INDEX(value) if isinstance(value, int) else value


def accumulator(builder: ir.IRBuilder) -> Pointer:
    """Make a vector variable that starts at zero. LLVM keeps it in a register."""
    with builder.goto_entry_block():
        variable = Pointer(builder, builder.alloca(_VECTOR))
    variable.store(Vector.zero(builder))
    return variable


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose as many vectors as they have lanes."""
    for _ in range(LANES.bit_length() - 1):
        evens, odds = zip(*map(_unzip, rows[::2], rows[1::2]), strict=True)
        rows = evens + odds
    return list(rows)


def add_neighbours(vectors: Sequence[Vector], levels: int) -> list[Vector]:
    """Halve the list `levels` times by adding neighbouring lanes. Four levels turn 16 vectors into their 16 sums."""
    for _ in range(levels):
        vectors = [evens + odds for evens, odds in map(_unzip, vectors[::2], vectors[1::2])]
    return list(vectors)


def _unzip(left: Vector, right: Vector) -> tuple[Vector, Vector]:
    return left.shuffle(right, range(0, 2 * LANES, 2)), left.shuffle(right, range(1, 2 * LANES, 2))
