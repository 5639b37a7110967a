"""Users' own classes, found by name when the caller asks."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
