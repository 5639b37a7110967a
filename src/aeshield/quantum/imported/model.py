"""An imported circuit with its weights: a model like our own."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pydantic import validate_call
from torch import Tensor, nn

from aeshield.core.model import Model, Shape
from aeshield.core.torch_modes import eager
from aeshield.quantum.imported.program import Program
from aeshield.quantum.imported.runner import Runner
from aeshield.quantum.noise import Noise, Shots


class Imported(Model, kind="imported"):
    """What `from_pennylane` returns. It has the layer's parameters, under their names, and gives the layer's shapes.

    `stacked` outputs have their first axis ahead of the batch, as those of a layer that returns a tuple do.
    """

    classifies = None

    def __init__(
        self,
        *,
        program: Program | Mapping[str, Any],
        weight_shapes: Sequence[tuple[str, Sequence[int]]],
        output_shape: Sequence[int],
        stacked: bool,
        is_double: bool,
        image_shape: Shape | None = None,
        shots: int | None = None,
        noise: Noise | Mapping[str, float] | None = None,
    ) -> None:
        program = program if isinstance(program, Program) else Program.from_data(program)
        if image_shape and math.prod(image_shape) != program.formula.n_features:
            raise ValueError(
                f"This circuit takes {program.formula.n_features} features, and no image of {image_shape}."
            )
        shapes = dict(weight_shapes=weight_shapes, output_shape=output_shape, image_shape=image_shape)
        super().__init__(program=program, **shapes, stacked=stacked, is_double=is_double)
        self.program, self.n_qubits = program, program.n_qubits
        dtype = torch.float64 if is_double else torch.float32
        self.register_buffer("_like", torch.empty(0, dtype=dtype), persistent=False)
        for name, shape in weight_shapes:
            self.register_parameter(name, nn.Parameter(torch.zeros(shape, dtype=dtype)))
        self.set_noise(shots=shots, noise=noise)  # type: ignore[arg-type]

    @validate_call
    def set_noise(self, *, shots: Shots = None, noise: Noise | None = None) -> None:
        """From now on, take this many shots in each basis, of a device with this noise."""
        self._runner = Runner(self.program, shots=shots, noise=noise or Noise()).to(self.get_buffer("_like"))
        self.shots, self.noise = shots, noise or Noise()
        self.config |= {"shots": shots, "noise": noise and noise.model_dump()}

    @eager
    def forward(self, inputs: Tensor) -> Tensor:
        """Map inputs (..., features), or images if it has an `image_shape`, to what the layer gives for them."""
        inputs = self.shaped(inputs).flatten(1) if self.config["image_shape"] else inputs
        if inputs.shape[-1:] != (n_features := self.program.formula.n_features,):
            raise ValueError(
                f"This circuit takes inputs (..., {n_features}), as in its example, got {tuple(inputs.shape)}. "
                "For images, import it with an image_shape, or put torch.nn.Flatten() before it."
            )
        outputs = self._runner(inputs.reshape(-1, n_features), self.named_weights())
        outputs = outputs.reshape((*inputs.shape[:-1], *self.config["output_shape"]))
        outputs = outputs.movedim(-2, 0) if self.config["stacked"] else outputs
        return outputs.to(inputs.dtype) if inputs.is_floating_point() else outputs

    @torch.no_grad()
    def quadratic_forms(self, width: int | None = None) -> Tensor:
        """Return float64 A (outputs, features, features) with which output c of x is xᵀ A[c] x / xᵀx, or refuse."""
        return self._runner.quadratic_forms(self.named_weights(), width or self.program.formula.n_features)

    def named_weights(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name, _ in self.config["weight_shapes"]}

    def __repr__(self) -> str:
        return f"Imported(n_qubits={self.n_qubits}, n_features={self.program.formula.n_features}, shots={self.shots})"
