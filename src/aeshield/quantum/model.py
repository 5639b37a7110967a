"""What the quantum classifier and the quantum autoencoder share."""

from typing import Any

import torch
from pydantic import PositiveInt, validate_call
from torch import nn

from aeshield.core.model import Model
from aeshield.quantum.ansatz import layered
from aeshield.quantum.circuit import Block, Circuit
from aeshield.quantum.noise import Noise, Shots

ImageShape = tuple[PositiveInt, PositiveInt, PositiveInt]
Ranges = int | list[int] | None


class CircuitModel(Model):
    """Layers of `Rot`s and entanglers, with `weights` (layers, qubits, 3) from U(0, init_range).

    A subclass calls `set_noise` once it is built.
    """

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self.n_qubits, self.n_layers = config["n_qubits"], config["n_layers"]
        self.weights = nn.Parameter(config["init_range"] * torch.rand(self.n_layers, self.n_qubits, 3))

    @validate_call
    def set_noise(self, *, shots: Shots = None, noise: Noise | None = None) -> None:
        """From now on, take this many shots of a device with this noise."""
        noise = noise or Noise()
        self._build_circuits(shots, noise)
        self.shots, self.noise = shots, noise
        self.config.update(shots=shots, noise=noise.model_dump(exclude_defaults=True) or None)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.config.items() if value is not None)

    def _build_circuits(self, shots: int | None, noise: Noise) -> None:
        raise NotImplementedError

    def _layers(self, *, channels: Block = (), uploading_layers: int = 0) -> Circuit:
        wiring = {name: self.config[name] for name in ("entangler", "topology", "ranges")}
        return layered(self.n_qubits, self.n_layers, uploading_layers=uploading_layers, channels=channels, **wiring)
