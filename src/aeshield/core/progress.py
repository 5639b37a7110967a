"""Progress bars, for a terminal and for a notebook."""

import sys
from typing import Any

from tqdm import tqdm

_DELAY = 1.0  # seconds before a bar shows


def bar(name: str, *, total: float, **options: Any) -> tqdm:
    """Return a bar that shows once the work has taken a while, and never in a file or a pipe."""
    is_watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    layout = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]"
    settings = dict(disable=not is_watched, leave=False, delay=_DELAY, miniters=0, bar_format=layout)
    return tqdm(desc=name, total=total, **settings | options)
