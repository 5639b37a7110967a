"""The variational quantum classifier."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from aeshield.core.model import output_loss
from aeshield.core.torch_modes import eager, full_precision
from aeshield.quantum.encodings import Uploads, amplitudes, embed, fit_register, fit_wires
from aeshield.quantum.measurement import Measurement
from aeshield.quantum.model import CircuitModel, Entangler, ImageShape, Ranges, Topology
from aeshield.quantum.noise import Noise, Shots
from aeshield.quantum.readout import z_signs


class VQC(CircuitModel, kind="vqc"):
    """A variational quantum classifier: an encoding, then layers of a `Rot` on each wire and entanglers.

    Logit c is `logit_scale` × ⟨Z⟩ on wire c. Classes past the last wire read products of Zs: on the pairs of wires
    (0, 1), (0, 2), …, then on the triples, and so on. That serves 2**n_qubits − 1 classes, and one more, whose logit
    is 0.
    """

    _signs: Tensor

    @validate_call
    def __init__(
        self,
        *,
        n_qubits: PositiveInt | None = None,
        n_layers: PositiveInt,
        n_classes: PositiveInt,
        image_shape: ImageShape | None = None,
        encoding: Literal["amplitude", "angle", "reuploading"] = "amplitude",
        entangler: Entangler = "cnot",
        topology: Topology = "ring",
        ranges: Ranges = None,
        linear_head: bool = False,
        init_range: PositiveFloat = math.tau,
        logit_scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0,
        shots: Shots = None,
        noise: Noise | None = None,
    ) -> None:
        """Give `n_qubits`, `image_shape` or both.

        Args:
            n_qubits: by default the fewest that hold the image and give each class a product of Zs. For `angle` that
                is a wire a feature, and for `reuploading` the same up to 8.
            encoding: with `amplitude`, the image, padded and normalised, is the first state. `angle` turns wire q once,
                by RY(π · x[q]). `reuploading` turns it before each layer l, by RY(bias[l, q] + Σ scale[l, j] · x[j])
                over the features j with j mod `n_qubits` = q; `uploads.scale` and `uploads.bias` are trained.
            entangler: `cnot` or `cz`.
            topology: `ring` joins wire q to wire q + range, as `StronglyEntanglingLayers` does; as there, CZs cancel in
                pairs when the range is half the wires. `line` joins each wire to the next, and `all_pairs` to every
                later one. `none` has no entanglers.
            ranges: the ring's reach, one for all layers or one for each. By default they cycle as PennyLane's do.
            linear_head: whether a trained linear map takes every wire's ⟨Z⟩ to the logits.
            init_range: the first angles are uniform from 0 to this.
            logit_scale: ⟨Z⟩ lies in [−1, 1], so a confident answer needs a scale of 10 or more.
            shots: how many readings each answer is the mean of; by default it is exact.
            noise: a `Noise`, or a mapping of its fields.
        """
        fewest, reuploads = n_classes.bit_length(), encoding == "reuploading"
        if encoding == "amplitude":
            n_qubits, shape = fit_register(n_qubits, image_shape, at_least=fewest)
        else:
            n_qubits, shape = fit_wires(n_qubits, image_shape, at_least=fewest, shared=reuploads)
        if n_classes > 2**n_qubits and not linear_head:
            raise ValueError(
                f"n_qubits={n_qubits} tells {2**n_qubits} classes apart, got n_classes={n_classes}. "
                "Add qubits or a linear_head."
            )
        super().__init__(
            fitting_shape=shape,
            n_qubits=n_qubits,
            n_layers=n_layers,
            n_classes=n_classes,
            image_shape=image_shape,
            encoding=encoding,
            entangler=entangler,
            topology=topology,
            ranges=ranges,
            linear_head=linear_head,
            init_range=init_range,
            logit_scale=logit_scale,
        )
        self.n_classes, self.logit_scale = n_classes, logit_scale
        self.uploads = None
        if encoding != "amplitude":
            self.uploads = Uploads(math.prod(shape), n_qubits, n_layers if reuploads else 1, trainable=reuploads)
        self.head = nn.Linear(n_qubits, n_classes) if linear_head else None
        self.register_buffer("_signs", z_signs(n_qubits, n_qubits if linear_head else n_classes), persistent=False)
        self.set_noise(shots=shots, noise=noise)

    @eager
    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to logits (batch, classes)."""
        if self.uploads is None:  # the measurement normalises, in the same pass as the circuit
            state, angles = amplitudes(self.shaped(images), self.n_qubits, self.weights.dtype), None
        else:
            state, angles = self.circuit_inputs(images)
        means = self._measurement(state, self.weights, angles)
        if self.head is not None:
            with full_precision(means):
                means = self.head(means)
        return means if self.logit_scale == 1 else self.logit_scale * means

    def circuit_inputs(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Map images (batch, ...) to the circuit's first states (batch, 1, width) and its uploads' angles, if any."""
        images = self.shaped(images)
        if self.uploads is None:
            return embed(images, self.n_qubits, self.weights.dtype), None
        angles = self.uploads(images)
        return angles.new_ones((angles.shape[0], 1, 1)), angles

    @eager
    def final_state(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to the real and imaginary parts (batch, 2, amplitudes) of the circuit's output."""
        state, angles = self.circuit_inputs(images)
        return self._measurement.simulator(state, self.weights, angles)

    def lipschitz_penalty(self, inputs: Tensor) -> Tensor:
        """Return Σ ‖w‖² ‖H‖² over the encoding's gates exp(−i (w·x + b) H), as in Berberich et al., 2024.

        It is the same for all `inputs`: the logits' Lipschitz bound depends on the encoding's scales alone.
        """
        if self.uploads is None or self.config["encoding"] != "reuploading":
            raise ValueError(
                f"The Lipschitz penalty needs a trainable encoding: 'reuploading', not {self.config['encoding']!r}."
            )
        return self.uploads.scale.square().sum() / 4  # H = Y / 2

    @torch.no_grad()
    def quadratic_forms(self, width: int | None = None) -> Tensor:
        """Return float64 symmetric A (classes, pixels, pixels), such that logit c of x is xᵀ A[c] x / xᵀx.

        They are as accurate as the circuit, which runs in the model's own dtype. They need amplitude encoding and no
        shots. With a `width`, they are for inputs of that many values.
        """
        forms = self._measurement.quadratic_forms(self.weights, width or math.prod(self.image_shape))
        if self.head is not None:
            forms = torch.tensordot(self.head.weight.double(), forms, 1)
            forms.diagonal(dim1=1, dim2=2).add_(0 if self.head.bias is None else self.head.bias[:, None])
        return forms.mul_(self.logit_scale)

    def _loss_and_outputs(self, images: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
        if labels is None:
            raise ValueError("A classifier's loss needs labels: one class index for each image.")
        logits = self(images)
        return output_loss(logits, labels), logits

    def _build_circuits(self, shots: int | None, noise: Noise) -> None:
        uploading_layers = 0 if self.uploads is None else len(self.uploads.scale)
        circuit = self._layers(channels=noise.channels(self.n_qubits), uploading_layers=uploading_layers)
        self._measurement = Measurement(circuit, self._signs, shots=shots, readout=noise.readout)
        self.circuit = circuit
