"""What a circuit is, apart from how it runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

MAX_QUBITS = 14

Entangler = tuple[tuple[int, int], ...]  # CNOTs in order, each as (control, target)


@dataclass(frozen=True)
class Circuit:
    """Layers of one `Rot` a wire, with an entangler before, between and after them.

    The angles are kept apart, as weights (layers, qubits, 3).
    """

    n_qubits: int
    entanglers: tuple[Entangler, ...]

    @property
    def n_layers(self) -> int:
        return len(self.entanglers) - 1

    def adjoint(self) -> "Circuit":
        """Return the circuit that undoes this one when it is given `adjoint_weights`."""
        return Circuit(self.n_qubits, tuple(entangler[::-1] for entangler in self.entanglers[::-1]))


def adjoint_weights(weights: Tensor) -> Tensor:
    """Reverse the layers, and turn each Rot(φ, θ, ω) into its inverse, Rot(−ω, −θ, −φ)."""
    return -weights.flip(0, 2)


def strongly_entangling(n_qubits: int, n_layers: int, ranges: int | Sequence[int] | None = None) -> Circuit:
    """Describe PennyLane's `StronglyEntanglingLayers`. One int stands for the same range in every layer."""
    if ranges is None:
        ranges = [layer % max(n_qubits - 1, 1) + 1 for layer in range(n_layers)]
    elif isinstance(ranges, int):
        ranges = [ranges] * n_layers
    if len(ranges) != n_layers:
        raise ValueError(f"ranges needs one entry for each of n_layers={n_layers}, got {len(ranges)}.")
    rings = {reach: _ring(n_qubits, reach) for reach in set(ranges)}
    return Circuit(n_qubits, ((), *(rings[reach] for reach in ranges)))


def _ring(n_qubits: int, reach: int) -> Entangler:
    if n_qubits == 1:
        return ()
    if reach % n_qubits == 0:
        raise ValueError(f"ranges must not hold a multiple of n_qubits={n_qubits}, got {reach}.")
    return tuple((wire, (wire + reach) % n_qubits) for wire in range(n_qubits))
