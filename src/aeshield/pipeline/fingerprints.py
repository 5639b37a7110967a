"""Hashes that change exactly when what some code computes may change, or when a file does."""

import ast
import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from aeshield.pipeline import paths
from aeshield.pipeline.files import files_through_links, md5_of, read_json, write_json

PACKAGE = Path(__file__).resolve().parents[1]

_PROSE = re.compile(r"[A-Za-z,]+ [a-z,]+ [a-z]+")
_SETTLED = 2  # seconds: within a file system's coarsest tick, a file could change again with the same times


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


class Fingerprints:
    """Remembers what it found of each file, for as long as the file's size and times stay the same."""

    def __init__(self) -> None:
        self._file = paths.NOTES / f"fingerprints-{md5_of(Path(__file__))}.json"
        self._known: dict[str, Any] = read_json(self._file, {})
        self._has_news = False

    def of_code(self, modules: Iterable[str], *, with_prose: bool) -> str:
        """Hash these modules of ours and all that they import. Sentences count only for work that stores them."""
        kind = "syntax" if with_prose else "without_prose"
        return digest({module: self.parsed(file_of(module))[kind] for module in self.closure(modules)})

    def of_path(self, path: Path) -> str:
        """Hash a user's Python file by its syntax, any other by its bytes, and a folder by its files."""
        if path.is_dir():
            return digest({file.relative_to(path).as_posix(): self.of_path(file) for file in files_through_links(path)})
        if not path.is_file():
            return "missing"
        if path.suffix == ".py":
            with suppress(SyntaxError):  # which importing it will report
                return self.parsed(path)["syntax"]
        return self._remembered(path, md5_of)

    def closure(self, modules: Iterable[str]) -> set[str]:
        found, waiting = set(), set(modules)
        while waiting:
            found.add(module := waiting.pop())
            waiting |= self.ours_among(self.parsed(file_of(module))["imports"]) - found
        return found

    def ours_among(self, names: Iterable[str]) -> set[str]:
        """Return the modules of ours that dotted names such as `aeshield.VQC` or `aeshield.core.model.Model` lie in."""
        found = set()
        for name in (self._public.get(name, name) for name in names if name.startswith("aeshield.")):
            while "." in name and not file_of(name).is_file():
                name = name.rpartition(".")[0]
            found.add(name)
        return found

    def parsed(self, path: Path) -> dict[str, Any]:
        return self._remembered(path, _parse)

    def save(self) -> None:
        if self._has_news:
            with suppress(OSError):
                write_json(self._file, self._known)

    @cached_property
    def _public(self) -> dict[str, str]:
        names = re.findall(r"^from (\S+) import (\w+)", (PACKAGE / "__init__.pyi").read_text(), re.MULTILINE)
        return {f"aeshield.{name}": f"aeshield{module}" for module, name in names}

    def _remembered(self, path: Path, find: Callable[[Path], Any]) -> Any:
        status, key = path.stat(), f"{find.__name__} {path}"
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        if key in self._known and self._known[key][0] == stamp:
            return self._known[key][1]
        found = find(path)
        if time.time() - status.st_ctime > _SETTLED:
            self._known[key], self._has_news = [stamp, found], True
        return found


def file_of(module: str) -> Path:
    path = PACKAGE.joinpath(*module.split(".")[1:])
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _parse(path: Path) -> dict[str, Any]:
    nodes = list(ast.walk(tree := ast.parse(path.read_bytes(), str(path))))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return {
        "syntax": digest(_outline(tree, with_prose=True)),
        "without_prose": digest(_outline(tree, with_prose=False)),
        "imports": sorted({name for node in nodes for name in _imports(node)}),
        "texts": [] if path.is_relative_to(PACKAGE) else sorted(text for text in texts if len(text) < 256),
    }


def _imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ("." * node.level + ".".join(filter(None, [node.module, alias.name])) for alias in node.names)
    elif isinstance(node, ast.Attribute) and re.fullmatch(r"aeshield(\.\w+)+", name := ast.unparse(node)):
        yield name


def _outline(node: Any, *, with_prose: bool) -> Any:
    """Spell a syntax tree out, less its docstrings and the words of its errors, prints and warnings.

    Empty fields are left out too, since each version of Python adds some.
    """
    if isinstance(node, list):
        parts = (part for part in node if not (isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant)))
        return [_outline(part, with_prose=with_prose) for part in parts]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
        return ["raise", ast.unparse(node.exc.func)]
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("print", "warnings.warn") and _only_words(node):
        return "words"
    if not with_prose and isinstance(node, ast.Constant | ast.JoinedStr) and _PROSE.search(ast.unparse(node)):
        return "words"
    fields = {name: value for name, value in ast.iter_fields(node) if value not in (None, [])}
    return [type(node).__name__, {name: _outline(value, with_prose=with_prose) for name, value in fields.items()}]


def _only_words(call: ast.Call) -> bool:
    """A call inside a `print`, as in `print(model.load_state_dict(…))`, may do more than talk."""
    return all(isinstance(argument, ast.Constant | ast.JoinedStr | ast.Name) for argument in call.args)
