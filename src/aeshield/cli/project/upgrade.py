"""A project of the first form calls this module, by this name, before any other stage. That stops its run in time."""

import sys
from pathlib import Path

from aeshield.pipeline.params.reading import FIRST_FORM


def run_as_stage(root: Path) -> None:
    sys.exit(f"\nError: {FIRST_FORM}\n")
