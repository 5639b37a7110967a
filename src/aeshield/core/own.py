"""Users' own classes, found by name when the caller asks."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Target = str | Callable[..., Any]  # a class or a function that builds a model, or its name as `module:Class`


def resolve(target: Target) -> Any:
    """Import what `module:Name` or `path/file.py:Name` names, looking in the working folder, or the file's, first."""
    if not isinstance(target, str):
        return target
    module, _, name = target.rpartition(":")
    if not (module and name):
        raise ValueError(f"A target is written module:Class, got {target!r}.")
    file = Path(f"{module.removesuffix('.py')}.py")
    if module.endswith(".py") and not file.is_file():
        raise ValueError(f"{target} cannot be imported: there is no file {file}.")
    if (place := str(file.parent.resolve())) not in sys.path:
        sys.path.insert(0, place)
    try:
        found = importlib.import_module(file.stem)
    except ImportError as error:
        raise ValueError(f"{target} cannot be imported from the folder {file.parent}: {error}") from error
    origin = getattr(found, "__file__", None) or "built in"
    if file.is_file() and file.resolve() != Path(origin).resolve():  # Python keeps one module of each name
        raise ValueError(f"Another module is called {file.stem} ({origin}). Rename {file}.")
    if not hasattr(found, name):
        raise ValueError(f"{file.stem} ({origin}) has no {name}.")
    return getattr(found, name)


def name_of(target: Target) -> str:
    return target if isinstance(target, str) else f"{target.__module__}:{target.__name__}"
