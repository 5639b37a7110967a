"""The first stage in a project of `aeshield init`: copy in the installed package, if it has changed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.remove(str(Path("src").resolve()))  # this stage alone runs the installed code, and not the project's copy
    from aeshield.cli.project.upgrade import run_as_stage

    run_as_stage(Path.cwd())
