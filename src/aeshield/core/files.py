"""The one format of every stored model, dataset and adversarial set: safetensors with a JSON header."""

import json
import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

FORMAT = 1


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write a file whole or not at all. The same contents give the same bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    stored = _untied({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})
    header = {"format": FORMAT, **header, "checksums": {name: _checksum(tensor) for name, tensor in stored.items()}}
    # One key, because safetensors writes several in an order that changes from run to run.
    metadata = {"aeshield": json.dumps(header | {"header_checksum": _header_checksum(header)}, sort_keys=True)}
    try:
        partial.touch()
        mode = partial.stat().st_mode  # as the umask has it: safetensors would let only the owner read
        safetensors.torch.save_file(stored, partial, metadata)
        partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_tensors(path: str | Path, *, prefix: str = "") -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read the header, and the tensors whose names start with `prefix`, by the rest of their names."""
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            names = [name for name in file.offset_keys() if name.startswith(prefix)]
            tensors = {name: file.get_tensor(name) for name in names}
        header = json.loads(metadata.get("aeshield", "{}"))
    except (SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged, or is no safetensors file: {error}") from None
    if "format" not in header:
        raise ValueError(f"{path} was not written by aeshield.")
    if header["format"] > FORMAT:
        raise ValueError(f"{path} has format {header['format']}, and this aeshield reads up to {FORMAT}. Upgrade it.")
    # DVC trusts its cache, so a flipped bit there would otherwise become a wrong figure.
    is_whole = header.pop("header_checksum", None) == _header_checksum(header)
    checksums = header.pop("checksums", {})
    if not is_whole or any(checksums.get(name) != _checksum(tensor) for name, tensor in tensors.items()):
        raise ValueError(f"{path} is damaged: its content does not match its checksums. Delete it, and make it again.")
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}, header


def _untied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy the tensors that share memory, such as tied weights, which safetensors refuses."""
    homes = {name: tensor.untyped_storage().data_ptr() for name, tensor in tensors.items()}
    users = Counter(homes.values())
    return {name: tensor.clone() if users[homes[name]] > 1 else tensor for name, tensor in tensors.items()}


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data) if tensor.numel() else 0


def _header_checksum(header: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(json.loads(json.dumps(header)), sort_keys=True).encode())
