"""One script a stage of `dvc.yaml`: read the parameters, load, call the library, write.

This file sets the process up, before torch is imported. Nothing in it changes a result.
"""

import ctypes
import gc
import os
import platform
import sys
import time
from importlib.util import find_spec
from pathlib import Path

STARTED = time.time()  # before any code is imported, so that an edit after this moment can be told
_ROOT = Path(__file__).resolve().parent.parent


def _check_environment() -> None:
    """DVC runs whichever `python` is first on the PATH. A project from `aeshield init` knows the one that it uses."""
    notes = Path(os.environ.get("DVC_ROOT", _ROOT), ".aeshield")  # an experiment's copy has no notes of its own
    spec = find_spec("aeshield")
    if spec and spec.origin:
        site, link = Path(spec.origin).resolve().parents[1], _ROOT / ".aeshield/site"
        if (
            link.exists()
            and site not in (link.resolve(), _ROOT / "src")
            and "stages.tools.upgrade" not in sys.orig_argv
        ):
            link.unlink()  # which makes the stages in .aeshield/dvc.yaml stale
            sys.exit(f"\nError: aeshield now comes from another environment, {site}. Run `dvc repro` again.\n")
        return
    python = (notes / "python").read_text(encoding="utf-8") if (notes / "python").exists() else sys.executable
    if python != sys.executable and Path(python).exists():
        os.execv(python, [python, *sys.orig_argv[1:]])
    if not find_spec("torch"):
        sys.exit(f"\nError: {sys.executable} has no aeshield. Activate the environment that has it, and run again.\n")


_check_environment()

# A copy of the project (a preset, a DVC experiment) must run its own `src/`, not the installed one.
sys.path.insert(0, str(_ROOT / "src"))

# The imports make lasting objects, which the collector would search for cycles again and again.
# `run_stage` lets it run in between, on the new ones.
if any(word.startswith("stages.") for word in sys.orig_argv):  # and not in a program that only imports this file
    gc.disable()

# OpenMP's idle workers spin for milliseconds, which makes a step up to 100 times slower beside a busy process.
# Not spinning at all would double the time of a small step on an idle machine.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

if platform.libc_ver()[0] == "glibc":
    _libc = ctypes.CDLL(None)

    # glibc hands freed tensors back to the system, and every step then pays to fault their pages in again.
    _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
    _libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    _libc.mallopt(_M_MMAP_THRESHOLD, 2**25)  # the most that glibc takes before 2.35

    # A stage that outlived a killed `dvc repro` would write its outputs into the middle of the next run.
    if "DVC_STAGE" in os.environ:
        _PR_SET_PDEATHSIG, _SIGKILL = 1, 9
        _libc.prctl(_PR_SET_PDEATHSIG, _SIGKILL)
