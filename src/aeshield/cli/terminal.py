"""Results go to stdout, and all else to stderr. Bars show on a terminal only, once the work has taken a while."""

import json
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from typing import Any, TypeVar

from tqdm import tqdm

from aeshield.core.display import text_table
from aeshield.report.text import printable

T = TypeVar("T")

_BAR: dict[str, Any] = dict(disable=None, leave=False, delay=1.0)


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    print(text_table(rows, printable))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def aside() -> AbstractContextManager[object]:
    """Send what a user's code prints to stderr, so that stdout holds the result alone."""
    return redirect_stdout(sys.stderr)


def progress(items: Sequence[T], *, unit: str) -> Iterable[T]:
    return tqdm(items, unit=unit, **_BAR)


@contextmanager
def clock(label: str) -> Iterator[None]:
    """Show the time running, for work that does not say how far it is."""
    done = threading.Event()

    def tick() -> None:
        with tqdm(desc=label, bar_format="{desc} [{elapsed}]", miniters=0, **_BAR) as bar:
            while not done.wait(0.5):
                bar.update(0)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
