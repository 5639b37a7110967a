"""Parameters as plain trees of mappings."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError


def read_yaml(path: Path) -> Any:
    return parse_yaml(path.read_bytes(), path)


def parse_yaml(content: bytes, path: Path) -> Any:
    """Read YAML 1.2, as DVC does: `1e-3` is a number and `no` is text."""
    try:
        return YAML(typ="safe", pure=True).load(content)
    except YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None


def overlay(base: Any, changes: Any) -> Any:
    """Merge mappings key by key. A null removes its key, and any other value replaces the old one."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    merged = base | {key: overlay(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in merged.items() if changes.get(key, True) is not None}


def under_preset(base: Any, preset: Any) -> Any:
    """Lay a preset over the parameters, or take it alone if it says `inherit: false`."""
    changes = {key: value for key, value in preset.items() if key != "inherit"}
    return overlay(base if preset.get("inherit", True) else {}, changes)


def is_first_form(tree: Any) -> bool:
    """Tell the parameters that had a section for each paper."""
    return isinstance(tree, dict) and "study1" in tree and "studies" not in tree


def with_likes(tree: Any) -> Any:
    """Lay each table's entry that is `like` another over that one."""

    def resolved(key: str, name: str, above: tuple[str, ...]) -> Any:
        entry = tree[key][name]
        if not isinstance(entry, dict) or (like := entry.get("like")) is None:
            return entry
        if not isinstance(like, str) or like not in tree[key] or like in (*above, name):
            raise ValueError(f"{key}.{name}.like must name another entry of {key}, not in a circle; got {like!r}")
        return overlay(overlay(resolved(key, like, (*above, name)), {"shown_as": None}), entry)

    tables = [key for key in ("classifiers", "defenses", "attacks") if isinstance(tree.get(key), dict)]
    return tree | {key: {name: resolved(key, name, ()) for name in tree[key]} for key in tables}


def for_dataset(tree: Any, dataset: str, known: Collection[str], key: str = "") -> Any:
    """Lay each `by_dataset` entry for this dataset over what stands beside it."""
    if not isinstance(tree, dict):
        return tree
    changes = tree.get("by_dataset") or {}
    if not (isinstance(changes, dict) and all(name in known and isinstance(changes[name], dict) for name in changes)):
        raise ValueError(f"{key}by_dataset needs datasets' names, of {', '.join(known)}, with keys; got {changes!r}")
    rest = {
        name: for_dataset(value, dataset, known, f"{key}{name}.")
        for name, value in tree.items()
        if name != "by_dataset"
    }
    return overlay(rest, changes.get(dataset, {}))
