"""Find the files that a user's code depends on: those that it imports, opens or names."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from aeshield.pipeline import paths
from aeshield.pipeline.fingerprints import PACKAGE, Fingerprints

_opened: list[set[str]] = []


@contextmanager
def watching(fingerprints: Fingerprints, recipe: dict[str, Any]) -> Iterator[set[Path]]:
    """Collect what a recipe's `target` reads in this block. Its modules are imported afresh, to show their reads."""
    found: set[Path] = set()
    if not recipe.get("target"):
        yield found
        return
    _listen()
    imported = {name: sys.modules.pop(name) for name in _users_modules()}
    opened: set[str] = set()
    _opened.append(opened)
    try:
        yield found
    finally:
        _opened.pop()
        # An installed target counts by its own file, which a new release of its package is likely to change.
        modules = {*_users_modules().values(), *_file_of(sys.modules.get(recipe["target"].partition(":")[0]))}
        sys.modules.update(imported)
    waiting = list(filter(_is_users, modules))
    named = list(_existing(_texts_in(recipe["options"]), [Path()]))
    for module in waiting:  # which grows, by what is imported only inside a function
        parsed = fingerprints.parsed(module)
        later = {file for name in parsed["imports"] for file in _candidates(name, module) if file.is_file()} - modules
        modules |= later
        waiting += later
        # Compiled libraries such as safetensors open files unseen, so any path that the code spells out counts.
        named += [
            path for path in _existing(parsed["texts"], [Path(), module.parent]) if path.is_file() or _is_here(path)
        ]
    read = [path for path in map(Path, opened) if path.suffix not in (".pyc", ".py") and not path.is_dir()]
    found.update(map(_from_root, (*modules, *filter(_is_users, (*named, *read)))))


@cache
def _listen() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _opened and not isinstance(arguments[0], int):
            path, _, flags = arguments
            if not flags & (os.O_WRONLY | os.O_RDWR):
                _opened[-1].add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 (links stay as they are)

    sys.addaudithook(note)


def _users_modules() -> dict[str, Path]:
    found = {name: file for name, module in list(sys.modules.items()) for file in _file_of(module) if _is_users(file)}
    return {
        name: file
        for name, file in found.items()
        if name.partition(".")[0] not in ("stages", "__main__", "__mp_main__")
    }


def _file_of(module: Any) -> list[Path]:
    file = getattr(module, "__dict__", {}).get("__file__")
    return [Path(file)] if isinstance(file, str) and Path(file).is_absolute() and file.endswith(".py") else []


def _candidates(name: str, importer: Path) -> Iterator[Path]:
    """List the files that an import of this dotted name may run."""
    level = len(name) - len(name.lstrip("."))
    for folder in [importer.parents[level - 1]] if level else [paths.OWN.absolute(), Path.cwd()]:
        for part in name.lstrip(".").split("."):
            folder /= part
            yield from (folder.with_name(f"{part}.py"), folder / "__init__.py")


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        yield from (text for part in (value.values() if isinstance(value, dict) else value) for text in _texts_in(part))
    elif isinstance(value, str):
        yield value


def _existing(texts: Iterable[str], folders: list[Path]) -> Iterator[Path]:
    for text in texts:
        for folder in folders:
            with suppress(OSError, ValueError, RuntimeError):
                path = Path(os.path.abspath(folder / Path(text).expanduser()))  # noqa: PTH100
                if path.exists() and not any(ours.is_relative_to(path) for ours in _pipelines_own()):
                    yield path


def _is_here(path: Path) -> bool:
    return path.is_relative_to(Path.cwd())


def _is_users(path: Path) -> bool:
    return not any(path.is_relative_to(folder) for folder in (*_installed(), *_pipelines_own()))


def _pipelines_own() -> list[Path]:
    return [path.absolute() for path in (*paths.OUTPUTS, Path(".dvc"), Path(".git"), Path("runs"))]


@cache
def _installed() -> list[Path]:
    libraries = [
        *map(sysconfig.get_path, ("stdlib", "platstdlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    ]
    return [PACKAGE, *map(Path, (*libraries, "/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share"))]


def _from_root(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if _is_here(path) else path
