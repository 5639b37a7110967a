"""Keep users' names as text in each language that they are written into, and their machines out of a report."""

import re
from pathlib import Path

# Control characters, line separators, what reverses the text's direction, and the bytes of an undecodable file name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#!@:]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")  # noqa: RUF001
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after a row's end these would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    "ε": r"$\varepsilon$",
    "η": r"$\eta$",
    "±": r"$\pm$",
    "∞": r"$\infty$",
}
_ADDRESS = re.compile(r"\b[a-z][a-z0-9+.-]*://\S+|\b[\w.-]+@[\w.-]+:\S+", re.IGNORECASE)
_ROOT = r"(?:[A-Za-z]:[\\/]|~\w*[\\/]|\.\.[\\/]|\\\\|/)"
_WHOLE_PATH = re.compile(rf"{_ROOT}(?:.*[\\/])?([^\\/]+)[\\/]?")  # only such a one can be known to hold spaces
_PATH_IN_TEXT = re.compile(rf"(?<![^\s'\"(=]){_ROOT}(?:[^\s'\"]*[\\/])([^\s'\"\\/]+)")


def printable(text: object) -> str:
    """Spell out, as `\\x1b`, each character that a terminal would obey or a page would hide."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def as_markdown(text: object) -> str:
    """An underscore inside a word is no markup, and stays as it is."""
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def as_latex(text: object) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in printable(text))
    return re.sub("-(?=-)", "-{}", escaped)


def as_cell(text: object) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula. `from_cell` takes it off again."""
    shown = printable(text)
    return f"'{shown}" if _FORMULA.match(shown.lstrip("'")) else shown


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell.lstrip("'")) else cell


def anonymous(text: str) -> str:
    """Keep only the last part of each path that starts outside the project, and nothing of an address."""
    text = _ADDRESS.sub("(address left out)", text)
    if whole := _WHOLE_PATH.fullmatch(text):
        return _last_part(whole)
    return _PATH_IN_TEXT.sub(_last_part, text)


def _last_part(path: re.Match[str]) -> str:
    return "…" if path[1] == Path.home().name else f"…/{path[1]}"
