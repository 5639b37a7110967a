"""The quantum autoencoder."""

import math
from typing import Literal

from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor

from aeshield.quantum.circuit import adjoint_weights
from aeshield.quantum.model import CircuitModel, ImageShape, Ranges
from aeshield.quantum.readout import probabilities
from aeshield.quantum.simulator import Simulator

_LEAST_PROBABILITY = 1e-30  # the square root has no derivative at 0


class QAE(CircuitModel):
    """Encode, replace the last `n_trash` wires by |0⟩, and decode with the encoder's adjoint."""

    @validate_call
    def __init__(
        self,
        *,
        n_qubits: PositiveInt | None = None,
        n_layers: PositiveInt,
        n_trash: PositiveInt = 1,
        image_shape: ImageShape | None = None,
        ranges: Ranges = None,
        init_range: PositiveFloat = math.tau,
        output: Literal["amplitudes", "probabilities"] = "amplitudes",
    ) -> None:
        """Give `n_qubits`, `image_shape` or both. `ranges` are the CNOTs' reaches, by default neighbours."""
        ranges = [1] * n_layers if ranges is None else ranges
        super().__init__(
            n_qubits=n_qubits,
            n_layers=n_layers,
            n_trash=n_trash,
            image_shape=image_shape,
            ranges=ranges,
            init_range=init_range,
            output=output,
        )
        if n_trash > self.n_qubits:
            raise ValueError(f"n_trash is at most n_qubits={self.n_qubits}, got {n_trash}.")
        self.n_trash, self.output = n_trash, output
        self._decoder = Simulator(self.circuit.adjoint())

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Map images (batch, ...) to their reconstructions, in the same shape, and their trash fidelities (batch,).

        A reconstruction is the square root of the decoded probabilities, of unit norm less what falls on padding.
        With `output="probabilities"` it is those probabilities themselves.
        """
        code = self.final_state(images)
        decoded = self._decoder(self._reset_trash(code), adjoint_weights(self.weights))
        mixture = probabilities(decoded.view(len(images), 2 * 2**self.n_trash, 2**self.n_qubits))
        pixels = mixture[:, : math.prod(images.shape[1:])]
        if self.output == "amplitudes":
            pixels = pixels.clamp_min(_LEAST_PROBABILITY).sqrt()
        return pixels.view(images.shape), self._fidelity(code)

    def trash_fidelity(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to the probability (batch,) that all trash qubits read 0."""
        return self._fidelity(self.final_state(images))

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return 1 − the mean fidelity. There is no target: the trash alone tells what is lost."""
        return 1 - self.trash_fidelity(inputs).mean()

    def _fidelity(self, code: Tensor) -> Tensor:
        return probabilities(code)[:, :: 2**self.n_trash].sum(1)

    def _reset_trash(self, code: Tensor) -> Tensor:
        """Trace the trash out. The mixed result is one unnormalised state for each value that the trash could read."""
        readings = 2**self.n_trash
        by_reading = code.unflatten(2, (-1, readings)).permute(0, 3, 1, 2)
        branches = code.new_zeros(*by_reading.shape, readings)
        branches[..., 0] = by_reading
        return branches.flatten(3).flatten(0, 1)
