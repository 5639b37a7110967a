"""A post-selected quantum encoder, given as a matrix."""

import math

import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from aeshield.core.layers import matmul
from aeshield.core.model import Model, Shape
from aeshield.defenses.pca import check_width, principal_directions
from aeshield.quantum.encodings import embed, fit_register


class Subspace(Model, kind="subspace"):
    """The rows of an encoder unitary on which every trash qubit reads 0: an orthonormal `basis` of a subspace.

    The last `n_latent` wires hold the code, and all others, at least one, are trash. The basis starts as the subspace
    in which post-selection succeeds most often, and training turns it at `pace` times the learning rate.
    """

    @validate_call
    def __init__(self, *, image_shape: Shape, n_latent: PositiveInt = 5, pace: PositiveFloat = 0.1) -> None:
        super().__init__(image_shape=image_shape, n_latent=n_latent, pace=pace)
        check_width(math.prod(image_shape))
        if math.prod(image_shape) < 2:
            raise ValueError("A quantum encoder sees only an input's direction, so it needs two features or more.")
        self.n_qubits = max(fit_register(None, image_shape)[0], 2)
        self.n_trash, self.pace = max(self.n_qubits - n_latent, 1), pace
        # The basis does not depend on the rows' lengths, so Adam's steps turn longer rows more slowly.
        self.rows = nn.Parameter(torch.eye(2 ** (self.n_qubits - self.n_trash), math.prod(image_shape)) / pace)

    @property
    def basis(self) -> Tensor:
        """The orthonormal rows (2**latent qubits, pixels) that Gram-Schmidt makes of the weights."""
        triangle = torch.linalg.cholesky(self.rows @ self.rows.T)
        return torch.linalg.solve_triangular(triangle, torch.eye(len(triangle)).to(triangle), upper=False) @ self.rows

    @torch.no_grad()
    def prepare(self, inputs: Tensor) -> None:
        if torch.allclose(self.rows * self.pace, torch.eye(*self.rows.shape).to(self.rows)):  # further training goes on
            self.rows.copy_(principal_directions(map(self._states, inputs.split(4096)), len(self.rows)) / self.pace)

    def encode(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to their latent states (batch, 2**latent qubits), which the head normalises."""
        return matmul(self.shaped(images).flatten(1), self.basis.T)

    def forward(self, images: Tensor) -> Tensor:
        """Project images (batch, ...) on the subspace."""
        return matmul(self.encode(images), self.basis).view(images.shape)

    def trash_fidelity(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to the probability (batch,) that post-selection succeeds."""
        return self.encode(self._states(self.shaped(images))).square().sum(1)

    def fidelity_penalty(self, inputs: Tensor) -> Tensor:
        """Return the mean probability that post-selection fails."""
        return 1 - self.trash_fidelity(inputs).mean()

    def _states(self, images: Tensor) -> Tensor:
        return embed(images, self.n_qubits, self.rows.dtype)[:, 0]
