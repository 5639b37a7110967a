"""The `aeshield` command. A module that `commands` imports must import nothing heavy, so that `--help` is instant."""

import io
import os
import sys
import warnings
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Whatever goes wrong becomes one line on stderr."""
    from aeshield.cli.commands import app
    from aeshield.cli.errors import explain, warn

    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class's name may be outside the terminal's encoding
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            return app(list(arguments) or ["--help"], prog_name="aeshield", standalone_mode=False) or 0
    except Exception as error:
        if os.environ.get("AESHIELD_TRACEBACK"):
            raise
        print(f"aeshield: error: {explain(error)}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
