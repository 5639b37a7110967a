"""The folder layout, relative to the project's root, where DVC runs every stage."""

from pathlib import Path

PARAMS = Path("params.yaml")
CHECKED = Path("data/checked")
OWN = Path("own")
RAW = Path("data/raw")
RESUME = Path("data/resume")
STAGE_TIMES = Path("data/stage_times.csv")
METRICS = Path("metrics")
PLOTS = Path("plots")


def dataset(name: str) -> Path:
    return Path("data/datasets", f"{name}.safetensors")


def model(dataset: str, seed: int, name: str) -> Path:
    return Path("data/models", dataset, str(seed), f"{name}.safetensors")


def adversarial(dataset: str, seed: int, group: str, source: str) -> Path:
    return Path("data/adversarial", dataset, str(seed), group, f"{source}.safetensors")


def scores(dataset: str, seed: int, group: str, name: str) -> Path:
    return Path("data/scores", dataset, str(seed), group, f"{name}.json")


def history(dataset: str, seed: int, name: str) -> Path:
    return Path("data/history", dataset, str(seed), f"{name}.json")
