"""Make `runs/<preset>/`, for `dvc repro` to run in."""

import sys
from pathlib import Path

from aeshield.cli.project.presets import prepare_preset

if __name__ == "__main__":
    try:
        prepare_preset(Path.cwd(), *sys.argv[1:])
    except ValueError as error:
        sys.exit(f"Error: {error}")
