"""Training images that are never quite the same twice."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


def jittered(images: Tensor, amount: float) -> Tensor:
    """Shift, turn, stretch and shear each of images (batch, channels, height, width) at random.

    Each entry of its affine map, in which the image spans −1 to 1, moves by a normal draw of deviation `amount`.
    """
    maps = (torch.eye(2, 3) + amount * torch.randn(len(images), 2, 3)).to(images)
    grid = affine_grid(maps, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False).clamp_(*images.aminmax())


def check_pictures(images: Tensor) -> None:
    if images.ndim != 4 or images.shape[2] == 1:
        raise ValueError(f"jitter is for images, and these are feature vectors of shape {tuple(images.shape[1:])}.")
