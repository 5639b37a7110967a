"""The base of every model that can be built from a recipe and saved."""

import importlib
import inspect
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

Shape = tuple[int, int, int]  # (channels, height, width)

_PACKAGE = Path(__file__).parents[1]
_FAMILIES = ("classifiers", "defenses", "intake", "quantum/imported")
_KINDS: dict[str, type["Model"]] = {}


class ShapeError(ValueError):
    """A model was given images of a shape that it was not built for."""


class Model(nn.Module):
    """A module that remembers the keywords that built it. `class MLP(Model, kind="mlp")` registers it under a kind.

    Saved files and `params.yaml` name a model by its kind, which must therefore never change. Its file may.
    """

    kind = ""

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind, _KINDS[kind] = kind, cls

    def __init__(self, **config: Any) -> None:
        """Keep the constructor's keywords: JSON values, or other models."""
        super().__init__()
        self.config = config
        # Where they are known: the name of each logit, and how the dataset made images of raw inputs.
        self.classes: Sequence[str] | None = _from_parts(config, "classes")
        self.preprocessing: Mapping[str, Any] | None = _from_parts(config, "preprocessing")

    @property
    def image_shape(self) -> Shape:
        """The (channels, height, width) of the images that the model takes. A composition has its first part's."""
        shape = self.config.get("image_shape")
        shapes = (getattr(part, "image_shape", None) for part in self.config.values())
        if not (shape := shape or next(filter(None, shapes), None)):
            raise AttributeError("image_shape")
        channels, height, width = shape
        return channels, height, width

    @property
    def classifies(self) -> bool | None:
        """Whether the model answers with logits, and not with images or codes; None if only its use can tell."""
        return "n_classes" in self.config

    @property
    def n_parameters(self) -> int:
        """How many learned numbers the model uses."""
        parts = [part for part in self.config.values() if isinstance(part, nn.Module)]
        return sum(map(_n_parameters, parts)) if parts else sum(t.numel() for t in self.state_dict().values())

    def shaped(self, images: Tensor) -> Tensor:
        """Return images as (batch, *image_shape). Flat rows will do, and axes of length 1 do not count."""
        shape, found = self.image_shape, images.shape[1:]
        if found == shape:
            return images
        if not found:
            raise ShapeError(f"images must have the shape (batch, ...), got {tuple(images.shape)}.")
        if long_axes(found) not in (long_axes(shape), long_axes([math.prod(shape)])):
            is_interleaved = found == (*shape[1:], shape[0])
            raise ShapeError(
                f"This {type(self).__name__} takes images of shape {shape}, or flat rows of {math.prod(shape)} values; "
                f"got a batch of shape {tuple(images.shape)}. "
                + ("Put the channels first: images.permute(0, 3, 1, 2)." if is_interleaved else "Resize them.")
            )
        return images.reshape(-1, *shape)

    def prepare(self, inputs: Tensor) -> None:
        """Fit whatever has a closed form, before the first gradient step. Most models have nothing."""

    def seen_by(self, part: nn.Module, inputs: Tensor) -> Tensor:
        """Return what a part's penalty is taken on, when the model gets these inputs."""
        return inputs

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return what training minimises on a batch."""
        return plain_loss(self, inputs, targets)


def long_axes(shape: Sequence[int]) -> list[int]:
    """Leave out the axes of length 1, which do not change the order of an image's values."""
    return [length for length in shape if length != 1]


def _n_parameters(part: nn.Module) -> int:
    return part.n_parameters if isinstance(part, Model) else sum(weight.numel() for weight in part.parameters())


def _from_parts(config: Mapping[str, Any], name: str) -> Any:
    """A composition has what its last part knows, and that is its classifier."""
    parts = [part for part in config.values() if isinstance(part, Model)]
    return next((known for part in reversed(parts) if (known := getattr(part, name))), None)


def plain_loss(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    """Return the `output_loss` of a model on a batch."""
    output = model(inputs)
    return output_loss(output[0] if isinstance(output, tuple) else output, targets)  # beside a slack or a fidelity


def output_loss(output: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy for class indices, and the mean squared error for images."""
    if targets.is_floating_point() and output.shape != targets.shape:
        raise ValueError(
            f"The model gives {tuple(output.shape[1:])} for an input, and should learn {tuple(targets.shape[1:])}. "
            "If it is a classifier, pass its labels."
        )
    return mse_loss(output, targets) if targets.is_floating_point() else cross_entropy(output, targets)


def model_class(kind: str) -> type[Model]:
    """Return the class of a kind. Only its own file is imported, so that a network does not wait for the simulator."""
    for family in () if kind in _KINDS else _FAMILIES:
        for file in (_PACKAGE / family).rglob("*.py"):
            if f'kind="{kind}"):'.encode() in file.read_bytes():
                importlib.import_module(".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts))
    if kind not in _KINDS:
        raise ValueError(f"There is no model of kind {kind!r}. docs/parameters.md lists the kinds.")
    return _KINDS[kind]


def build(kind: str, options: Mapping[str, Any], *, image_shape: Shape, n_classes: int) -> Model:
    """Make an untrained model for data of this shape and this many classes."""
    cls = model_class(kind)
    offered, taken = dict(image_shape=image_shape, n_classes=n_classes), inspect.signature(cls).parameters
    return cls(**{name: value for name, value in offered.items() if name in taken}, **options)
