"""Start a stage, and end it with a result that its parameters and code really produced, or with a clear error."""

import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from aeshield.params import Params, load_params
from stages import STARTED
from stages.common import paths


def run_stage(main: Callable[..., list[Path] | None]) -> None:
    """Call `main` with the parameters and the command line's words. It may return folders to remove on success."""
    try:
        params = load_params(paths.PARAMS)
        scratch = main(params, *sys.argv[1:])
        _refuse_edits(params)
    except (ValueError, FloatingPointError, OSError) as error:
        sys.exit(f"\nError: {error}\n")
    for folder in scratch or []:
        shutil.rmtree(folder, ignore_errors=True)
    with paths.STAGE_TIMES.open("a") as log:
        print(Path(sys.argv[0]).stem, " ".join(sys.argv[1:]), f"{time.time() - STARTED:.1f}", sep=",", file=log)


def _refuse_edits(params: Params) -> None:
    """DVC hashes a stage's inputs after it ends, and would file this result under whatever is there then."""
    ours = [module for name, module in sys.modules.items() if name.startswith(("aeshield.", "stages.", "__main__"))]
    code = [Path(module.__file__) for module in ours if module.__file__]
    edited = [str(file) for file in code if STARTED < file.stat().st_mtime <= time.time()]
    if load_params(paths.PARAMS) != params:
        edited.append(str(paths.PARAMS))
    if edited:
        raise ValueError(f"{', '.join(edited)} changed while this stage ran. Run `dvc repro` again.")
