"""Read a circuit's outputs as a device would."""

from torch import Tensor, nn

from aeshield.quantum import direct
from aeshield.quantum.circuit import Circuit
from aeshield.quantum.embedding import amplitudes, normalised
from aeshield.quantum.gradients import needs_gradient
from aeshield.quantum.linear import times_constant
from aeshield.quantum.noise import misread, sample, with_gradient_of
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
        """Normalise input states, and map them to the observables' means (batch, outputs)."""
        simulator, exact = self.simulator, self._misread_observables
        if self.shots is None:
            return simulator.expectations(state, weights, exact, angles)

        def sampled(state: Tensor, angles: Tensor | None) -> Tensor:
            return times_constant(self.frequencies(normalised(state), weights, angles), self.observables)

        if simulator.circuit.is_noisy and needs_gradient(state) and simulator.keeps_forms(state, weights, exact):
            # The gradient is the exact model's, so no density matrix has to go backwards.
            return with_gradient_of(simulator.expectations(state, weights, exact), sampled(state.detach(), None))
        return simulator.in_chunks(sampled, state, angles)

    def of_images(self, images: Tensor, weights: Tensor) -> Tensor:
        """Do the same for images (batch, ...) as amplitudes."""
        exact = self.exact_observables
        if exact is not None and (means := direct.means(self.simulator, exact, images, weights)) is not None:
            return means
        return self.forward(amplitudes(images, self.simulator.circuit.n_qubits, weights.dtype), weights)

    @property
    def exact_observables(self) -> Tensor | None:
        """The observables whose plain expectations are our means. With shots there are none."""
        return self._buffers["_misread_observables"] if self.shots is None else None  # quicker than the attribute

    def frequencies(self, state: Tensor, weights: Tensor, angles: Tensor | None = None) -> Tensor:
        """Map states of unit norm to the share (batch, amplitudes) of each reading."""
        return sample(misread(self.simulator.probabilities(state, weights, angles), self.readout), self.shots)

    def quadratic_forms(self, weights: Tensor, width: int) -> Tensor:
        """Return the float64 symmetric A (outputs, width, width) with which a real state x has means xᵀ A x."""
        if self.shots is not None:
            raise ValueError(
                f"With shots={self.shots} the outputs are random, so they are no quadratic forms and have no "
                "certificate. with_noise(model) gives the exact model."
            )
        return self.simulator.quadratic_forms(weights, self._misread_observables, width)
