"""On the tests' PYTHONPATH, this logs the files that each stage imported."""

import atexit
import json
import os
import sys
from pathlib import Path


@atexit.register
def log_imports():
    if len(sys.orig_argv) > 2 and sys.orig_argv[2].startswith("stages."):
        files = [module.__file__ for name, module in sys.modules.items() if name.startswith(("aeshield.", "stages."))]
        with Path(os.environ["IMPORT_LOG"]).open("a") as log:
            print(json.dumps({"cmd": " ".join(["python", *sys.orig_argv[1:]]), "files": files}), file=log)
