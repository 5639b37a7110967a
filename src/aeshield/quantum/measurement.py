"""Read a circuit's outputs as a device would."""

import torch
from torch import Tensor, nn

from aeshield.quantum.chunks import needs_gradient
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.encodings import normalised
from aeshield.quantum.noise import misread, sample, with_gradient_of
from aeshield.quantum.readout import product
from aeshield.quantum.simulator import Simulator


class Measurement(nn.Module):
    """A circuit and diagonal `observables` (amplitudes, outputs), all estimated from the same shots."""

    observables: Tensor
    _misread_observables: Tensor

    def __init__(self, circuit: Circuit, observables: Tensor, *, shots: int | None, readout: float) -> None:
        super().__init__()
        self.simulator, self.shots, self.readout = Simulator(circuit), shots, readout
        self.register_buffer("observables", observables, persistent=False)
        self.register_buffer("_misread_observables", misread(observables.T, readout).T.contiguous(), persistent=False)

    def forward(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Normalise input states, and map them to the observables' means (batch, outputs)."""
        simulator, exact = self.simulator, self._misread_observables
        if self.shots is None:
            return simulator.expectations(state, weights, exact, angles)

        def sampled(state: Tensor, angles: Tensor | None) -> Tensor:
            return product(self.frequencies(normalised(state), weights, angles), self.observables)

        if simulator.circuit.is_noisy and needs_gradient(state) and simulator.route(state, weights, exact) == "forms":
            with torch.no_grad():  # the gradient is the exact model's, so no density matrix has to go backwards
                readings = sampled(state, None)
            return with_gradient_of(simulator.expectations(state, weights, exact), readings)
        return simulator.in_chunks(sampled, state, angles)

    def frequencies(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states of unit norm to the share (batch, amplitudes) of each reading."""
        return sample(misread(self.simulator.probabilities(state, weights, angles), self.readout), self.shots)

    def quadratic_forms(self, weights: Tensor, width: int, starts: Tensor | None = None) -> Tensor:
        """Return the float64 symmetric A (outputs, width, width) with which a real state x has means xᵀ A x."""
        if self.shots is not None:
            raise ValueError(
                f"With shots={self.shots} the outputs are random, so they are no quadratic forms and have no "
                "certificate. with_noise(model) gives the exact model."
            )
        return self.simulator.quadratic_forms(weights, self._misread_observables, width, starts)
