"""One script a stage of `dvc.yaml`: read the parameters, load, call the library, write."""

import sys
import time
from pathlib import Path

STARTED = time.time()  # before any code is imported, so that an edit after this moment can be told

# A copy of the project (a preset, a DVC experiment) must run its own `src/`, not the installed one.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "src"))
