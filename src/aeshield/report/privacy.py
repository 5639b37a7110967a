"""Take out of a report what tells of the machine that made it: paths, addresses and the user's name."""

import re
from pathlib import Path

_ADDRESS = re.compile(r"\b[a-z][a-z0-9+.-]*://\S+|\b[\w.-]+@[\w.-]+:\S+", re.IGNORECASE)
_ROOT = r"(?:[A-Za-z]:[\\/]|~\w*[\\/]|\.\.[\\/]|\\\\|/)"
_WHOLE_PATH = re.compile(rf"{_ROOT}(?:.*[\\/])?([^\\/]+)[\\/]?")  # only such a one can be known to hold spaces
_PATH_IN_TEXT = re.compile(rf"(?<![^\s'\"(=]){_ROOT}(?:[^\s'\"]*[\\/])([^\s'\"\\/]+)")


def anonymous(text: str) -> str:
    """Keep only the last part of each path that starts outside the project, and nothing of an address."""
    text = _ADDRESS.sub("(address left out)", text)
    if whole := _WHOLE_PATH.fullmatch(text):
        return _last_part(whole)
    return _PATH_IN_TEXT.sub(_last_part, text)


def _last_part(path: re.Match[str]) -> str:
    return "…" if path[1] == Path.home().name else f"…/{path[1]}"
