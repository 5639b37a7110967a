"""The variational quantum classifier."""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt, validate_call
from torch import Tensor

from aeshield.quantum.embedding import embed, fit_register
from aeshield.quantum.model import CircuitModel, ImageShape, Ranges
from aeshield.quantum.readout import z_signs


class VQC(CircuitModel):
    """Amplitude embedding and strongly entangling layers; logit c is `logit_scale` × ⟨Z⟩ on wire c.

    Classes past the last wire read products of Zs: on each pair of wires, then each triple, and so on. That serves
    2**n_qubits − 1 classes, and one more, whose logit is 0.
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
        ranges: Ranges = None,
        init_range: PositiveFloat = math.tau,
        logit_scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0,
    ) -> None:
        """Give `n_qubits`, `image_shape` or both. `ranges` are the CNOTs' reaches, by default PennyLane's."""
        n_qubits, image_shape = fit_register(n_qubits, image_shape, at_least=n_classes.bit_length())
        super().__init__(
            n_qubits=n_qubits,
            n_layers=n_layers,
            n_classes=n_classes,
            image_shape=image_shape,
            ranges=ranges,
            init_range=init_range,
            logit_scale=logit_scale,
        )
        if n_classes > 2**n_qubits:
            raise ValueError(f"n_qubits={n_qubits} tells {2**n_qubits} classes apart, got n_classes={n_classes}.")
        self.n_classes, self.logit_scale = n_classes, logit_scale
        self.register_buffer("_signs", z_signs(self.n_qubits, n_classes), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to logits (batch, classes)."""
        state = embed(images, self.n_qubits, self.weights.dtype)
        return self.logit_scale * self._simulator.expectations(state, self.weights, self._signs)

    @torch.no_grad()
    def quadratic_forms(self) -> Tensor:
        """Return float64 symmetric A (classes, pixels, pixels), such that logit c of x is xᵀ A[c] x / xᵀx.

        They are as accurate as the circuit, which runs in the model's own dtype.
        """
        n_pixels = math.prod(self.image_shape)
        columns = self.final_state(torch.eye(n_pixels)).double()
        forms = torch.zeros(self.n_classes, n_pixels, n_pixels, dtype=torch.float64)
        for form, signs in zip(forms, self._signs.T, strict=True):
            reads_zero = columns[:, :, signs > 0].flatten(1)
            gram = reads_zero @ reads_zero.T
            form += gram + gram.T  # Z = 2 |0⟩⟨0| − 1
            form.diagonal().add_(signs.min())
        return forms.mul_(self.logit_scale)
