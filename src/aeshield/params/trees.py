"""Parameters as plain trees of mappings."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError


def read_yaml(path: Path) -> Any:
    """Read YAML 1.2, as DVC does: `1e-3` is a number and `no` is text."""
    try:
        return YAML(typ="safe", pure=True).load(path)
    except YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None


def overlay(base: Any, changes: Any) -> Any:
    """Merge mappings key by key. A null removes its key, and any other value replaces the old one."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    merged = base | {key: overlay(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in merged.items() if changes.get(key, True) is not None}


def for_dataset(tree: Any, dataset: str) -> Any:
    """Lay each recipe's `by_dataset` entry for this dataset over it."""
    if not isinstance(tree, dict):
        return tree
    rest = {key: for_dataset(value, dataset) for key, value in tree.items() if key != "by_dataset"}
    return overlay(rest, tree.get("by_dataset", {}).get(dataset, {}))
