"""What the quantum classifier and the quantum autoencoder share."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from aeshield.core.model import Model
from aeshield.quantum.circuit import strongly_entangling
from aeshield.quantum.embedding import embed, fit_register
from aeshield.quantum.simulator import Simulator

ImageShape = tuple[PositiveInt, PositiveInt, PositiveInt]
Ranges = int | list[int] | None


class CircuitModel(Model):
    """Amplitude embedding, then strongly entangling layers with `weights` (layers, qubits, 3) from U(0, init_range)."""

    def __init__(
        self,
        *,
        n_qubits: int | None,
        n_layers: int,
        image_shape: ImageShape | None,
        ranges: Ranges,
        init_range: float,
        **config: Any,
    ) -> None:
        n_qubits, image_shape = fit_register(n_qubits, image_shape)
        super().__init__(
            n_qubits=n_qubits,
            n_layers=n_layers,
            image_shape=image_shape,
            ranges=ranges,
            init_range=init_range,
            **config,
        )
        self.n_qubits, self.n_layers = n_qubits, n_layers
        self.circuit = strongly_entangling(n_qubits, n_layers, ranges)
        self.weights = nn.Parameter(init_range * torch.rand(n_layers, n_qubits, 3))
        self._simulator = Simulator(self.circuit)

    def final_state(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to the real and imaginary parts (batch, 2, amplitudes) of the circuit's output."""
        return self._simulator(embed(images, self.n_qubits, self.weights.dtype), self.weights)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.config.items())
