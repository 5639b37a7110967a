"""The way into aeshield's pipeline. `dvc.yaml` runs each stage as `python -m stages NAME …`."""

import sys
from importlib.util import find_spec
from pathlib import Path

# A copy of aeshield's own repository, as for a preset or an experiment, must run its own code and not the installed.
if ((_SOURCE := Path(__file__).resolve().parents[1] / "src") / "aeshield/pipeline").is_dir():
    sys.path.insert(0, str(_SOURCE))
if not (find_spec("aeshield") and find_spec("torch")):
    sys.exit(f"\nError: {sys.executable} has no aeshield. Activate the environment that has it, and run again.\n")

from aeshield.pipeline.process import tune

tune()
