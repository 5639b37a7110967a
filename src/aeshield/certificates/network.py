"""A model's computation, as a graph of steps."""

from typing import NamedTuple

import torch
from torch import Tensor

from aeshield.certificates.operations import UnknownError
from aeshield.certificates.steps import Affine, Box, Learning, Step


class Node(NamedTuple):
    step: Step
    sources: tuple[int, ...]
    shape: torch.Size  # of one image's values


class Network:
    """Node 0 stands for the images, and the last for the outputs. `softmax` names one that comes after them."""

    def __init__(self, images: Tensor) -> None:
        self.nodes, self.softmax, self._like = [Node(Step(), (), images.shape[1:])], "", images[:0]

    @property
    def last(self) -> int:
        return len(self.nodes) - 1

    @property
    def affine_from(self) -> int:
        """The node after which only a chain of affine steps is left."""
        index = self.last
        while isinstance(self.nodes[index].step, Affine) and self.nodes[index].sources == (index - 1,):
            index -= 1
        return index

    def add_(self, step: Step, *sources: int) -> int:
        """Add a step on some nodes. Two sizes of batch show that it keeps the images apart."""
        shapes = set()
        for count in (2, 3):
            zeros = [self._like.new_zeros(count, *self.nodes[source].shape) for source in sources]
            with torch.no_grad():
                result = zeros[0] if isinstance(step, Learning) else step.interval(*(Box(z, z) for z in zeros)).centre
            shapes.add(result.shape[1:] if result.shape[:1] == (count,) else None)
        if len(shapes) > 1 or (shape := shapes.pop()) is None:
            raise UnknownError("mixes the images of a batch")
        if not shape.numel():
            raise UnknownError("leaves no values")
        self.nodes.append(Node(step, sources, shape))
        return self.last
