"""Start a stage, and end it with a result that its parameters and code really produced, or with a clear error."""

import gc
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aeshield.params import Params, load_params
from stages import STARTED
from stages.common import paths

_watched: list[Path] = []


def watch(path: str | Path) -> None:
    """Fail this stage if a file or folder that it reads, and that no stage writes, is edited while it runs."""
    _watched.append(Path(path))


def run_stage(main: Callable[..., list[Path] | None]) -> None:
    """Call `main` with the parameters and the command line's words. It may return folders to remove on success."""
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()
    try:
        params = load_params(paths.PARAMS)
        scratch = main(params, *sys.argv[1:])
        _refuse_edits(params)
    except (ValueError, FloatingPointError, OSError) as error:
        sys.exit(f"\nError: {error}\n")
    except KeyboardInterrupt:
        sys.exit("\nInterrupted. The next run goes on from here.\n")
    for folder in scratch or []:
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError), paths.STAGE_TIMES.open("a") as log:  # never worth a finished stage
        print(Path(sys.argv[0]).stem, " ".join(sys.argv[1:]), f"{time.time() - STARTED:.1f}", sep=",", file=log)


def _refuse_edits(params: Params) -> None:
    """DVC hashes a stage's inputs after it ends, and would file this result under whatever is there then."""
    ours = [module for name, module in sys.modules.items() if name.startswith(("aeshield.", "stages.", "__main__"))]
    files = [Path(file) for module in ours if (file := getattr(module, "__file__", None))]
    files += [file for path in _watched for file in (path, *path.rglob("*"))]
    edited = [str(file) for file in files if STARTED < _last_change(file) <= time.time()][:5]
    if load_params(paths.PARAMS) != params:
        edited.append(str(paths.PARAMS))
    if edited:
        raise ValueError(f"{', '.join(edited)} changed while this stage ran. Run `dvc repro` again.")


def _last_change(path: Path) -> float:
    status = path.stat()
    return max(status.st_mtime, status.st_ctime)  # a file that is moved into place keeps its old mtime
