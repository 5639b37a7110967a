"""What the quantum classifier and the quantum autoencoder share: layers of `Rot`s and entanglers."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any, Literal, NamedTuple

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from aeshield.core.model import Model, Shape
from aeshield.core.torch_modes import eager
from aeshield.quantum.circuit import Block, Circuit, Gate
from aeshield.quantum.noise import Noise, Shots

ImageShape = tuple[PositiveInt, PositiveInt, PositiveInt]
Ranges = int | list[int] | None
Entangler = Literal["cnot", "cz"]
Topology = Literal["ring", "line", "all_pairs", "none"]


class Step(NamedTuple):
    """A batch's mean loss, the logits or fidelities that it came from, and its gradients, all without a graph."""

    loss: float
    outputs: Tensor
    gradients: tuple[Tensor, ...]


class CircuitModel(Model):
    """Layers of `Rot`s and entanglers, with `weights` (layers, qubits, 3) from U(0, init_range).

    A subclass calls `set_noise` once it is built.
    """

    def __init__(self, *, fitting_shape: Shape, **config: Any) -> None:
        """The `fitting_shape` stands for an `image_shape` that is None."""
        super().__init__(**config)
        self._fitting_shape = fitting_shape
        self.n_qubits, self.n_layers = config["n_qubits"], config["n_layers"]
        self.weights = nn.Parameter(config["init_range"] * torch.rand(self.n_layers, self.n_qubits, 3))

    @property
    def image_shape(self) -> Shape:
        return self._fitting_shape

    def shaped(self, images: Tensor) -> Tensor:
        """A circuit that was built with no `image_shape` takes whatever fits its register."""
        return images if self.config["image_shape"] is None else super().shaped(images)

    @validate_call
    def set_noise(self, *, shots: Shots = None, noise: Noise | None = None) -> None:
        """From now on, take this many shots of a device with this noise."""
        noise = noise or Noise()
        self._build_circuits(shots, noise)
        self.shots, self.noise = shots, noise
        self.config.update(shots=shots, noise=noise.model_dump(exclude_defaults=True) or None)

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return self._loss_and_outputs(inputs, targets)[0]

    @eager
    def loss_and_gradients(
        self, images: Tensor, labels: Tensor | None = None, *, of: Literal["weights", "images"] = "weights"
    ) -> Step:
        """Return a batch's loss, its outputs, and the gradients of the images or of each parameter that requires one.

        The loss is a VQC's mean cross-entropy, or a QAE's 1 − mean fidelity. No `.grad` is touched.
        """
        if of not in ("weights", "images"):
            raise ValueError(f"of must be 'weights' or 'images', got {of!r}.")
        if of == "images":
            images = (images.detach() if images.is_floating_point() else images.to(self.weights.dtype)).requires_grad_()
        leaves = [images] if of == "images" else [weight for weight in self.parameters() if weight.requires_grad]
        if not leaves:
            raise ValueError("No weight requires a gradient. Call `requires_grad_()` first, or pass of='images'.")
        with torch.enable_grad():
            loss, outputs = self._loss_and_outputs(images, labels)
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        return Step(loss.item(), outputs.detach(), gradients)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.config.items() if value is not None)

    def _build_circuits(self, shots: int | None, noise: Noise) -> None:
        raise NotImplementedError

    def _loss_and_outputs(self, images: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _layers(self, *, channels: Block = (), uploading_layers: int = 0) -> Circuit:
        wiring = {name: self.config[name] for name in ("entangler", "topology", "ranges")}
        return layered(self.n_qubits, self.n_layers, uploading_layers=uploading_layers, channels=channels, **wiring)


def layered(
    n_qubits: int,
    n_layers: int,
    *,
    entangler: Entangler = "cnot",
    topology: Topology = "ring",
    ranges: int | Sequence[int] | None = None,
    uploading_layers: int = 0,
    channels: Block = (),
) -> Circuit:
    """Describe layers of `Rot`s, entanglers and `channels`. The first `uploading_layers` start with an RY a wire.

    A ring is PennyLane's `StronglyEntanglingLayers`, in which one int stands for the same range in every layer.
    """
    if ranges is None:
        ranges = [layer % max(n_qubits - 1, 1) + 1 for layer in range(n_layers)]
    elif topology != "ring":
        raise ValueError(f"ranges are the reaches of a ring, and topology={topology!r} has none. Leave them out.")
    elif isinstance(ranges, int):
        ranges = [ranges] * n_layers
    if len(ranges) != n_layers:
        raise ValueError(f"ranges needs one entry for each of n_layers={n_layers}, got {len(ranges)}.")
    endings = {
        reach: (*(Gate(entangler.upper(), pair) for pair in _pairs(n_qubits, topology, reach)), *channels)
        for reach in set(ranges)
    }
    uploads = tuple(Gate("RY", (wire,)) for wire in range(n_qubits))
    blocks = [(), *(endings[reach] for reach in ranges)]
    return Circuit(n_qubits, (*(block + uploads for block in blocks[:uploading_layers]), *blocks[uploading_layers:]))


def _pairs(n_qubits: int, topology: Topology, reach: int) -> list[tuple[int, int]]:
    wires = range(n_qubits)
    if n_qubits == 1 or topology == "none":
        return []
    if topology != "ring":
        return list(pairwise(wires) if topology == "line" else combinations(wires, 2))
    if reach % n_qubits == 0:
        raise ValueError(f"ranges must not hold a multiple of n_qubits={n_qubits}, got {reach}.")
    return [(wire, (wire + reach) % n_qubits) for wire in wires]
