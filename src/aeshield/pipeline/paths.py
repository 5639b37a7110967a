"""The folder layout, relative to the project's root, where DVC runs every stage."""

from pathlib import Path

PARAMS = Path("params.yaml")
REQUIREMENTS = Path("requirements.txt")
OWN = Path("own")
METRICS = Path("metrics")
PLOTS = Path("plots")

RAW = Path("data/raw")
SURVEY = Path("data/survey")
DATASETS = Path("data/datasets")
PLAN = Path("data/plan")
WORK = Path("data/work")
MODELS = Path("data/models")
HISTORY = Path("data/history")
# DVC does not track these three.
SHELF = Path("data/shelf")
RESUME = Path("data/resume")
TIMES = Path("data/times.csv")

NOTES = Path(".dvc/tmp/aeshield")  # what only saves time, and may be deleted
OUTPUTS = (SURVEY, DATASETS, PLAN, WORK, MODELS, HISTORY, SHELF, RESUME, TIMES, METRICS, PLOTS)
USERS_FILES = PLAN / "files.json"


def dataset(name: str) -> Path:
    return DATASETS / f"{name}.safetensors"


def ticket(dataset: str, stage: str) -> Path:
    return PLAN / dataset / f"{stage}.json"


def work(dataset: str, seed: int) -> Path:
    return WORK / dataset / str(seed)


def model(dataset: str, seed: int, name: str) -> Path:
    return MODELS / dataset / str(seed) / f"{name}.safetensors"
