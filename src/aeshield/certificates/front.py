"""Split a model into a circuit and the affine map before it, or refuse it. Nothing is guessed from its answers."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from aeshield.classifiers.vqc import VQC
from aeshield.core.layers import Dense
from aeshield.core.modules import alteration
from aeshield.defenses.autoencoder import Autoencoder
from aeshield.defenses.blur import Blur
from aeshield.defenses.defense import Defense, Encoder
from aeshield.defenses.hidden import Hidden
from aeshield.defenses.normalize import Normalize
from aeshield.defenses.pca import PCA
from aeshield.defenses.reject import Reject
from aeshield.defenses.subspace import Subspace
from aeshield.intake.adapter import Adapter
from aeshield.intake.own import Own
from aeshield.quantum.imported.model import Imported

# In evaluation mode, each of these is affine whatever its options.
_AFFINE = {
    *(Blur, Normalize, PCA, Subspace, Dense),
    *(nn.Identity, nn.Flatten, nn.Unflatten, nn.Linear, nn.PixelShuffle, nn.PixelUnshuffle, nn.Upsample),
    *(nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.Dropout, nn.Dropout1d, nn.Dropout2d),
    *(nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d),
    *(nn.ZeroPad1d, nn.ZeroPad2d, nn.ConstantPad1d, nn.ConstantPad2d, nn.ReflectionPad2d, nn.ReplicationPad2d),
    *(nn.CircularPad1d, nn.CircularPad2d, nn.ReflectionPad1d, nn.ReplicationPad1d),
}
_INSTEAD = (
    "Build the model as torch.nn.Sequential(…, circuit) from plain layers, such as nn.Linear, nn.Conv2d or "
    "aeshield.Normalize, with no hooks; or use evaluate."
)


@dataclass(frozen=True)
class LinearFront:
    """The float64 map from pixels x to x @ basis @ gains + offset.

    The columns of `basis` (pixels, rank) are orthonormal, and span every move of the image that the VQC can see.
    """

    basis: Tensor
    gains: Tensor
    offset: Tensor

    def __call__(self, pixels: Tensor) -> Tensor:
        return pixels @ self.basis @ self.gains + self.offset


class Chain(NamedTuple):
    """A model that is known to be affine `layers` and then a `circuit`."""

    layers: list[nn.Module]
    circuit: VQC | Imported

    def front(self, image_shape: tuple[int, ...]) -> LinearFront | None:
        """Read the layers' matrix off a float64 copy of them. It is None if they change nothing."""
        identity = torch.eye(torch.Size(image_shape).numel(), dtype=torch.float64)
        twin = copy.deepcopy(nn.Sequential(*self.layers)).to("cpu", torch.float64)
        outputs = twin(torch.cat([0 * identity[:1], identity]).view(-1, *image_shape)).flatten(1)
        offset, matrix = outputs[0], outputs[1:] - outputs[0]
        if torch.equal(matrix, identity) and not offset.any():
            return None
        basis, gains = torch.linalg.qr(matrix)
        return LinearFront(basis, gains, offset)


def chain_of(model: Any) -> Chain:
    """Take a model apart by the exact types of its parts, or raise an error that names the first that is unknown."""
    *layers, (name, circuit) = _steps(model, "model")
    if type(circuit) is Reject:
        raise ValueError("certify covers a classifier's answer, not a reject rule. Pass the model without it.")
    if type(circuit) not in (VQC, Imported):
        raise TypeError(
            f"certify takes a VQC, alone or behind a linear front end; this model ends in {type(circuit).__name__}. "
            "Use evaluate for other models."
        )
    if type(head := getattr(circuit, "head", None)) not in (nn.Linear, type(None)) and type(circuit) is VQC:
        raise ValueError(f"certify needs a linear head, and {name}.head is a {type(head).__name__}. Use evaluate.")
    for name, layer in layers:
        if not _is_affine(layer):
            raise ValueError(
                f"certify needs a linear front end, and {name} ({type(layer).__name__}) is not known to be one. "
                + _INSTEAD
            )
    return Chain([layer for _, layer in layers], circuit)


def _steps(model: Any, name: str) -> list[tuple[str, Any]]:
    """List what a model applies, in order and by name."""
    _check_unaltered(model, name)
    if type(model) is Adapter:  # which only reshapes, casts and reads
        return _steps(model.model, name)
    if type(model) is Own:
        return _steps(model.inner, name)
    if type(model) is nn.Sequential and len(model):
        return [step for index, part in enumerate(model) for step in _steps(part, f"{name}[{index}]")]
    if type(model) in (Defense, Hidden):
        return [*_steps(model.front, f"{name}.front"), *_steps(model.classifier, f"{name}.classifier")]
    for inner, part in model.named_modules(prefix=name):
        _check_unaltered(part, inner)
    return [(name, model)]


def _check_unaltered(module: Any, name: str) -> None:
    if fault := alteration(module):
        raise ValueError(
            f"certify must know all that a model computes, and {name} ({type(module).__name__}) {fault}. {_INSTEAD}"
        )


def _is_affine(layer: Any) -> bool:
    if type(layer) is Encoder:
        inner = layer.autoencoder
        return type(inner) in (PCA, Subspace) or (type(inner) is Autoencoder and inner.is_linear)
    if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d):
        return layer.running_mean is not None and layer.running_var is not None
    return type(layer) in _AFFINE
