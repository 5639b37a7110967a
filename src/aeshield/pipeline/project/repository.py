"""Create, find and lock a DVC repository."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import vl_convert
from dvc.config import Config
from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.lock import LockError
from dvc.repo import Repo, lock_repo
from dvc.rwlock import rwlock
from dvc.utils.serialize import LOADERS, parse_yaml

_PAGE = """<!DOCTYPE html>
<html>
<head>
<meta charset="utf-8">
<title>aeshield plots</title>
<style>body { font-family: sans-serif; } body > div { margin: 16px; }</style>
<script>(function () { SCRIPTS })();</script>
</head>
<body>
{plot_divs}
</body>
</html>
"""


def init_dvc(root: Path, *, borrowing_from: Path | None = None) -> None:
    """Write what `dvc init` does, with analytics off. A copy has no git, and uses its project's cache."""
    (root / ".dvc").mkdir()
    config = Config.init(str(root / ".dvc"))
    with config.edit() as settings:
        settings["core"] |= {"analytics": False, "check_update": False}
        if borrowing_from:
            with Repo(str(borrowing_from)) as project:
                settings["core"]["no_scm"] = True
                settings["cache"]["dir"] = os.path.relpath(project.cache.local_cache_dir)
    Repo(str(root)).close()


def find_root() -> Path:
    try:
        return Path(Repo.find_root())
    except NotDvcRepoError:
        raise ValueError(f"{Path.cwd()} is in no project. Start one with `aeshield init my-study`.") from None


@contextmanager
def locked_repo(root: Path) -> Iterator[Repo]:
    """Open a project that no other run is using, keep all others out, and turn DVC's errors into ValueErrors."""
    logging.getLogger("dvc").setLevel(logging.WARNING)
    logging.getLogger("dvc.progress").setLevel(logging.CRITICAL)
    logging.getLogger("dvc.rwlock").setLevel(logging.ERROR)  # a line for each file that a killed run had locked
    try:
        with chdir(root), Repo(str(root)) as repo, _parsing_parameters_once(), ExitStack() as locks:
            try:
                locks.enter_context(lock_repo(repo))
                _clear_torn_rwlock(Path(repo.tmp_dir, "rwlock"))
                # While one of its commands runs, `dvc repro` holds only that stage's files.
                hardlink = repo.config["core"].get("hardlink_lock", False)
                locks.enter_context(rwlock(repo.tmp_dir, repo.fs, " ".join(sys.argv), [], [repo.root_dir], hardlink))
            except LockError:
                raise ValueError(f"Another run or DVC command is using {root}. Wait for it, or stop it.") from None
            yield repo
    except DvcException as error:
        raise ValueError(explain(error)) from None


def explain(error: BaseException) -> str:
    return f"{error}: {explain(error.__cause__)}" if error.__cause__ else str(error)


def install_page(project: Path) -> None:
    """Write the page into `.dvc/tmp`, and point this checkout's local DVC settings at it."""
    page = project / ".dvc/tmp/page.html"
    page.parent.mkdir(exist_ok=True)
    page.write_text(
        _PAGE.replace("SCRIPTS", vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", "5.21")),
        encoding="utf-8",
    )
    with Config(str(project / ".dvc")).edit("local") as settings:
        settings["plots"]["html_template"] = "tmp/page.html"


def _clear_torn_rwlock(path: Path) -> None:
    """DVC writes this file in place, under the lock that we hold: only a kill or a full disk can have left half."""
    with suppress(FileNotFoundError):
        try:
            json.loads(path.read_bytes())
        except ValueError:
            path.unlink()


@contextmanager
def _parsing_parameters_once() -> Iterator[None]:
    """DVC parses `params.yaml` some ten times a stage, which would be most of the cost of handing one over."""
    parse, original = cache(parse_yaml), LOADERS[".yaml"]

    def load(path: str, fs: Any, **_: Any) -> Any:
        with fs.open(path, encoding="utf-8") as file:
            return parse(file.read(), path)

    LOADERS[".yaml"] = load
    try:
        yield
    finally:
        LOADERS[".yaml"] = original
