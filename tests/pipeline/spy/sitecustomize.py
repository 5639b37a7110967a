"""On the tests' PYTHONPATH, this logs the modules that each stage imported."""

import atexit
import json
import os
import sys
from pathlib import Path


@atexit.register
def log_imports():
    if len(sys.orig_argv) > 2 and sys.orig_argv[2] == "stages":
        modules = [name for name, module in sys.modules.items() if not hasattr(module, "__path__")]
        ours = [name for name in modules if name.startswith("aeshield.")]
        with Path(os.environ["IMPORT_LOG"]).open("a") as log:
            print(json.dumps({"words": sys.orig_argv[3:], "modules": ours}), file=log)
