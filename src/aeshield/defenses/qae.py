"""The quantum autoencoder."""

import math
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor

from aeshield.core.torch_modes import eager
from aeshield.quantum.circuit import Circuit, Gate, adjoint_weights
from aeshield.quantum.encodings import amplitudes, embed, fit_register
from aeshield.quantum.model import CircuitModel, Entangler, ImageShape, Ranges, Topology
from aeshield.quantum.noise import Noise, Shots, misread, sample, with_gradient_of
from aeshield.quantum.readout import probabilities
from aeshield.quantum.simulator import Simulator

_LEAST_PROBABILITY = 1e-30  # the square root has no derivative at 0


class QAE(CircuitModel, kind="qae"):
    """A quantum autoencoder: encode, replace the last `n_trash` wires by |0⟩, and decode with the encoder's adjoint.

    A call returns the reconstructions, and each image's fidelity: the chance that those wires read 0 already. Training
    raises that. A reconstruction is the square root of the decoded probabilities or, with `output="probabilities"`,
    those themselves. The other options are a `VQC`'s.
    """

    _trash_is_zero: Tensor

    @validate_call
    def __init__(
        self,
        *,
        n_qubits: PositiveInt | None = None,
        n_layers: PositiveInt,
        n_trash: PositiveInt = 1,
        image_shape: ImageShape | None = None,
        entangler: Entangler = "cnot",
        topology: Topology = "ring",
        ranges: Ranges = None,
        init_range: PositiveFloat = math.tau,
        output: Literal["amplitudes", "probabilities"] = "amplitudes",
        shots: Shots = None,
        noise: Noise | None = None,
    ) -> None:
        """Give `n_qubits`, `image_shape` or both. `ranges` are the ring's reaches, by default neighbours."""
        n_qubits, shape = fit_register(n_qubits, image_shape)
        if n_trash > n_qubits:
            raise ValueError(f"n_trash is at most n_qubits={n_qubits}, got {n_trash}.")
        super().__init__(
            fitting_shape=shape,
            n_qubits=n_qubits,
            n_layers=n_layers,
            n_trash=n_trash,
            image_shape=image_shape,
            entangler=entangler,
            topology=topology,
            ranges=[1] * n_layers if ranges is None and topology == "ring" else ranges,
            init_range=init_range,
            output=output,
        )
        self.n_trash, self.output = n_trash, output
        is_zero = torch.arange(2**n_qubits)[:, None] % 2**n_trash == 0
        self.register_buffer("_trash_is_zero", is_zero.to(self.weights.dtype), persistent=False)
        self.set_noise(shots=shots, noise=noise)

    @eager
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Map images (batch, ...) to their reconstructions, in the same shape, and their trash fidelities (batch,).

        A reconstruction is the square root of the decoded probabilities, of unit norm less what falls on padding.
        With `output="probabilities"` it is those probabilities themselves.
        """
        return self._encoder.in_chunks(self._reconstruct, images, branches=2**self.n_trash)

    @eager
    def trash_fidelity(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to the probability (batch,) that all trash qubits read 0, as a SWAP test finds it."""
        weights = self.weights
        state = amplitudes(self.shaped(images), self.n_qubits, weights.dtype)
        return self._swap_test(self._encoder.expectations(state, weights, self._trash_is_zero).squeeze(1))

    @eager
    def final_state(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to the real and imaginary parts (batch, 2, amplitudes) of the encoder's output."""
        return self._encoder(self._embed(images), self.weights)

    def _loss_and_outputs(self, images: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
        """The loss is 1 − the mean fidelity. There is no target: the trash alone tells what is lost."""
        fidelity = self.trash_fidelity(images)
        return 1 - fidelity.mean(), fidelity

    def _build_circuits(self, shots: int | None, noise: Noise) -> None:
        channels = noise.channels(self.n_qubits)
        encoder, (first, *others) = self._layers(channels=channels), self._layers().adjoint().blocks
        decoder = Circuit(self.n_qubits, (first, *(channels + block for block in others)))
        trash = range(self.n_qubits - self.n_trash, self.n_qubits)
        reset = tuple(Gate("AmplitudeDamping", (wire,), 1.0) for wire in trash)
        # A mixed state cannot be handed from one simulator to the next, so with channels the decoder starts afresh.
        self._encoder = Simulator(encoder)
        self._decoder = Simulator(encoder.then(reset, decoder) if channels else decoder)
        self.circuit, self.decoder_circuit = encoder, decoder

    def _reconstruct(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.circuit.is_noisy:
            weights = torch.cat([self.weights, adjoint_weights(self.weights)])
            mixture, fidelity = self._decoder.probabilities(self._embed(images), weights), self.trash_fidelity(images)
        else:
            code = self.final_state(images)
            decoded = self._decoder(self._reset_trash(code), adjoint_weights(self.weights))
            mixture = probabilities(decoded.view(len(images), 2 * 2**self.n_trash, 2**self.n_qubits))
            fidelity = self._swap_test(probabilities(code[..., :: 2**self.n_trash]).sum(1))
        mixture = misread(mixture, self.noise.readout)
        pixels = self._pixels(mixture, images)
        if self.shots is not None:  # the root of a sampled 0 would hide that pixel from an attack
            pixels = with_gradient_of(pixels, self._pixels(sample(mixture.detach(), self.shots), images))
        return pixels, fidelity

    def _embed(self, images: Tensor) -> Tensor:
        return embed(self.shaped(images), self.n_qubits, self.weights.dtype)

    def _swap_test(self, overlap: Tensor) -> Tensor:
        """Return ⟨Z⟩ of the test's ancilla, which reads 0 with the chance (1 + overlap) / 2."""
        if self.shots is None and not self.noise.readout:
            return overlap
        chances = misread(torch.stack([1 + overlap, 1 - overlap], 1) / 2, self.noise.readout)
        zeros, ones = sample(chances, self.shots).unbind(1)
        return zeros - ones

    def _pixels(self, mixture: Tensor, images: Tensor) -> Tensor:
        pixels = mixture[:, : math.prod(images.shape[1:])]
        if self.output == "amplitudes":
            pixels = pixels.clamp_min(_LEAST_PROBABILITY).sqrt()
        return pixels.view(images.shape)

    def _reset_trash(self, code: Tensor) -> Tensor:
        """Trace the trash out. The mixed result is one unnormalised state for each value that the trash could read."""
        readings = 2**self.n_trash
        by_reading = code.unflatten(2, (-1, readings)).permute(0, 3, 1, 2)
        branches = code.new_zeros(*by_reading.shape, readings)
        branches[..., 0] = by_reading
        return branches.flatten(3).flatten(0, 1)
