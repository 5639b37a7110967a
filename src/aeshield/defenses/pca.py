"""Principal components: the linear baseline for an autoencoder's code."""

import math
from collections.abc import Iterable

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from aeshield.core.layers import matmul
from aeshield.core.model import Model, Shape

_MOST_PIXELS = 2**14


class PCA(Model, kind="pca"):
    """Project on the `bottleneck` directions in which the training images vary most, or on all if there are fewer."""

    mean: Tensor
    components: Tensor

    @validate_call
    def __init__(self, *, image_shape: Shape, bottleneck: PositiveInt = 47) -> None:
        super().__init__(image_shape=image_shape, bottleneck=bottleneck)
        n_pixels = math.prod(image_shape)
        check_width(n_pixels)
        self.register_buffer("mean", torch.zeros(n_pixels))
        self.register_buffer("components", torch.zeros(min(bottleneck, n_pixels), n_pixels))

    def prepare(self, inputs: Tensor) -> None:
        self.mean = inputs.flatten(1).mean(0)
        centred = (chunk.double() - self.mean for chunk in inputs.flatten(1).split(4096))
        self.components = principal_directions(centred, len(self.components))

    def forward(self, images: Tensor) -> Tensor:
        """Reconstruct images (batch, ...) from their components."""
        return (matmul(self.encode(images), self.components) + self.mean).view(images.shape)

    def encode(self, images: Tensor) -> Tensor:
        """Map images (batch, ...) to codes (batch, bottleneck)."""
        return matmul(self.shaped(images).flatten(1) - self.mean, self.components.T)


def check_width(n_pixels: int) -> None:
    """Refuse images too large for `principal_directions`, which holds four square float64 matrices."""
    if n_pixels > _MOST_PIXELS:
        raise ValueError(
            f"Principal components take at most {_MOST_PIXELS:,} values an image, and {n_pixels:,} would need "
            f"{32 * n_pixels**2 / 2**30:,.0f} GiB. Give the dataset a smaller `size`."
        )


def principal_directions(chunks: Iterable[Tensor], count: int) -> Tensor:
    """Return the orthonormal rows (count, width) that keep most of the squared length of the chunks' rows."""
    _, directions = torch.linalg.eigh(sum(chunk.T @ chunk for chunk in map(Tensor.double, chunks)))
    return directions.T.flip(0)[:count].float().contiguous()
