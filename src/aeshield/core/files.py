"""The one format of every stored model, dataset and adversarial set: safetensors with a JSON header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

FORMAT = 1


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write a file whole or not at all. The same contents give the same bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    # One key, because safetensors writes several in an order that changes from run to run.
    metadata = {"aeshield": json.dumps({"format": FORMAT, **header}, sort_keys=True)}
    try:
        safetensors.torch.save_file({name: t.cpu().contiguous() for name, t in tensors.items()}, partial, metadata)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_tensors(path: str | Path, *, prefix: str = "") -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read the header, and the tensors whose names start with `prefix`, by the rest of their names."""
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            names = [name for name in file.offset_keys() if name.startswith(prefix)]
            tensors = {name.removeprefix(prefix): file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is no safetensors file: {error}") from None
    if "aeshield" not in metadata:
        raise ValueError(f"{path} was not written by aeshield.")
    header = json.loads(metadata["aeshield"])
    if header["format"] > FORMAT:
        raise ValueError(f"{path} has format {header['format']}, and this aeshield reads up to {FORMAT}. Upgrade it.")
    return tensors, header
