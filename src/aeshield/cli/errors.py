"""Say in one line what went wrong, or may have."""

import sys

from aeshield.report.text import printable


def explain(error: Exception) -> str:
    """Refused input speaks for itself. Anything else is a fault in some code, and says how to find it."""
    if hasattr(error, "format_message"):  # Typer's, whose class moves from version to version
        message = error.format_message()
    elif isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}."
    elif isinstance(error, ValueError | TypeError | OSError | MemoryError) and str(error):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error} (AESHIELD_TRACEBACK=1 shows where)"
    return _one_line(message)


def warn(message: str) -> None:
    print(f"aeshield: warning: {_one_line(message)}", file=sys.stderr)


def _one_line(message: str) -> str:
    return printable(" ".join(message.split()))
