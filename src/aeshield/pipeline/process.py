"""Set a stage's process up, before torch is imported. Nothing here changes a result."""

import ctypes
import os
import platform
import threading
import time
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_SHELLS = ("sh", "dash", "bash", "zsh", "fish", "ksh", "csh", "tcsh", "cmd.exe")


def tune() -> None:
    # OpenMP's idle workers spin for milliseconds, which makes a step up to 100 times slower beside a busy process.
    # Not spinning at all would double the time of a small step on an idle machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if platform.libc_ver()[0] == "glibc":
        # glibc hands freed tensors back to the system, and every step then pays to fault their pages in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)  # the most that glibc takes before 2.35


def die_with_dvc() -> None:
    """A stage that outlived a killed `dvc repro` would write its outputs into the middle of the next run."""
    import psutil

    # DVC starts a stage through a shell, which may or may not stay in between.
    starters = [psutil.Process().parent()]
    while starters[-1].name() in _SHELLS and (above := starters[-1].parent()):
        starters.append(above)

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in starters):
                time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
