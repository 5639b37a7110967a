"""One script a stage of `dvc.yaml`: read the parameters, load, call the library, write.

This file sets the process up, before torch is imported. Nothing in it changes a result.
"""

import ctypes
import os
import platform
import sys
import time
from pathlib import Path

STARTED = time.time()  # before any code is imported, so that an edit after this moment can be told

# A copy of the project (a preset, a DVC experiment) must run its own `src/`, not the installed one.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "src"))

# OpenMP's idle workers spin for milliseconds, which makes a step up to 100 times slower beside a busy process.
# Not spinning at all would double the time of a small step on an idle machine.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

# glibc hands freed tensors back to the system, and every step then pays to fault their pages in again.
if platform.libc_ver()[0] == "glibc":
    _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**30)
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**26)
