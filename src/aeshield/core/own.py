"""Users' own classes: found by name when the caller asks, and dressed as a `Model`."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from aeshield.core.model import Model, Shape

Target = str | Callable[..., Any]  # a class or a function that builds a model, or its name as `module:Class`


def resolve(target: Target, *, folder: str | Path = ".") -> Any:
    """Import what `module:Name` or `path/file.py:Name` names, looking in `folder` first."""
    if not isinstance(target, str):
        return target
    module, _, name = target.rpartition(":")
    if not (module and name):
        raise ValueError(f"A target is written module:Class, got {target!r}.")
    if module.endswith(".py"):
        folder, module = Path(folder, module).parent, Path(module).stem
    if (place := str(Path(folder).resolve())) not in sys.path:
        sys.path.insert(0, place)
    try:
        found = importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f"{target} cannot be imported from the folder {folder}: {error}") from error
    if not hasattr(found, name):
        raise ValueError(f"{module} ({getattr(found, '__file__', 'built in')}) has no {name}.")
    return getattr(found, name)


def name_of(target: Target) -> str:
    return target if isinstance(target, str) else f"{target.__module__}:{target.__name__}"


class Own(Model):
    """What `target(**options)` builds, in a form that can be saved.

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
        make, options = resolve(target), dict(options or {})
        offered = {"image_shape": tuple(image_shape), "n_classes": n_classes, "classifier": classifier}
        known = {name: value for name, value in offered.items() if value is not None}
        super().__init__(target=name_of(target), options=options, version=version, **known)
        self.classifier = classifier
        self.inner = make(
            **{name: known[name] for name in inspect.signature(make).parameters if name in known} | options
        )
        if not callable(self.inner):
            raise TypeError(f"{name_of(target)} must build something that can be called on images.")

    @property
    def n_parameters(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def forward(self, images: Tensor) -> Any:
        return self.inner(images)
