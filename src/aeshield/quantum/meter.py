"""Read a circuit's outputs as a device would."""

from torch import Tensor, nn

from aeshield.quantum.circuit import Circuit
from aeshield.quantum.linear import times_constant
from aeshield.quantum.noise import misread, sample
from aeshield.quantum.simulator import Simulator


class Meter(nn.Module):
    """A circuit and diagonal `observables` (amplitudes, outputs), all estimated from the same shots."""

    observables: Tensor
    _misread_observables: Tensor

    def __init__(self, circuit: Circuit, observables: Tensor, *, shots: int | None, readout: float) -> None:
        super().__init__()
        self.simulator, self.shots, self.readout = Simulator(circuit), shots, readout
        self.register_buffer("observables", observables, persistent=False)
        self.register_buffer("_misread_observables", misread(observables.T, readout).T.contiguous(), persistent=False)

    def forward(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map input states to the observables' means (batch, outputs)."""
        if self.shots is None:
            return self.simulator.expectations(state, weights, self._misread_observables, angles)
        return times_constant(self.frequencies(state, weights, angles), self.observables)

    def frequencies(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map input states to the share (batch, amplitudes) of each reading."""
        return sample(misread(self.simulator.probabilities(state, weights, angles), self.readout), self.shots)

    def quadratic_forms(self, weights: Tensor, width: int) -> Tensor:
        """Return the float64 symmetric A (outputs, width, width) with which a real state x has means xᵀ A x."""
        if self.shots is not None:
            raise ValueError(
                f"With shots={self.shots} the outputs are random, so they are no quadratic forms and have no "
                "certificate. with_noise(model) gives the exact model."
            )
        return self.simulator.quadratic_forms(weights, self._misread_observables, width)
