"""A user's class, dressed as a `Model`, so that it can be saved and be a part of a defense."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aeshield.core.model import Model, Shape
from aeshield.core.own import Target, name_of, resolve
from aeshield.core.seeds import seeded
from aeshield.intake.job import adapt


class Own(Model, kind="own"):
    """What `target(**options)` builds. With `n_classes` it is a classifier or a defense, and is adapted if need be.

    The target also gets `image_shape`, `n_classes` and `classifier`, where its signature names them. `version` is any
    text that tells one state of its code from another.
    """

    def __init__(
        self,
        target: Target,
        *,
        image_shape: Shape,
        n_classes: int | None = None,
        classifier: Model | None = None,
        options: Mapping[str, Any] | None = None,
        version: str = "",
    ) -> None:
        if isinstance(target, nn.Module):
            raise TypeError(
                "Own takes a class, and builds it. To keep a trained module's weights, make own = Own(type(module), …) "
                "and call own.inner.load_state_dict(module.state_dict())."
            )
        make, options = resolve(target), dict(options or {})
        offered = {"image_shape": tuple(image_shape), "n_classes": n_classes, "classifier": classifier}
        known = {name: value for name, value in offered.items() if value is not None}
        super().__init__(target=name_of(target), options=options, version=version, **known)
        make = partial(
            make, **{name: known[name] for name in inspect.signature(make).parameters if name in known} | options
        )
        self.classifier, self.inner = classifier, make()
        if not callable(self.inner):
            raise TypeError(f"{name_of(target)} must build something that can be called on images.")
        with seeded("probe"):
            _refuse_unsaved_randomness(self.inner, make)
            # In a tuple, an adapter is no submodule, so the weights keep their names.
            self._called = (adapt(self.inner, torch.rand(5, *image_shape)) if n_classes else self.inner,)

    @property
    def n_parameters(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    @property
    def called(self) -> Any:
        """What the target built, inside an adapter if it needs one."""
        return self._called[0]

    def forward(self, images: Tensor) -> Any:
        return self.called(self.shaped(images))


def _refuse_unsaved_randomness(built: Any, make: Callable[[], Any]) -> None:
    """Loading builds the class anew, so an array that is neither saved nor the same each time would change it."""
    if not (arrays := _loose_arrays(built)):
        return
    again = _loose_arrays(make())
    for name, array in arrays.items():
        if not np.array_equal(array, again[name], equal_nan=True):
            raise ValueError(f"{type(built).__name__}.{name} is random, and would not be saved. Use register_buffer.")


def _loose_arrays(built: Any) -> dict[str, np.ndarray]:
    parts = built.named_modules() if isinstance(built, nn.Module) else [("", built)]
    return {
        f"{prefix}.{name}".lstrip("."): value.detach().cpu().numpy() if isinstance(value, Tensor) else value
        for prefix, part in parts
        for name, value in getattr(part, "__dict__", {}).items()
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
    }
