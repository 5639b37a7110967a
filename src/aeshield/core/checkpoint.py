"""Save and load a classifier or a whole defense. A file holds numbers and JSON, and never code."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from aeshield.core.files import read_tensors, write_tensors
from aeshield.core.model import Model, model_class


def save(model: Model, path: str | Path, *, classes: Sequence[str] | None = None) -> None:
    """Write the model's architecture and weights, and the names of its classes if they are known."""
    header = {"model": _describe(model), "classes": model.classes if classes is None else classes}
    write_tensors(Path(path), {name: tensor.clone() for name, tensor in model.state_dict().items()}, header)


def load(path: str | Path) -> Model:
    """Read a model, frozen and ready to call on images (batch, *model.image_shape) in [0, 1]."""
    weights, header = read_tensors(path)
    if "model" not in header:
        raise ValueError(f"{path} holds no model.")
    with torch.random.fork_rng(devices=[]):  # drawing weights that we then overwrite must not move the caller's seed
        model = _rebuild(header["model"])
    model.load_state_dict(weights)
    model.classes = header["classes"]
    return model.eval().requires_grad_(False)


def _describe(model: torch.nn.Module) -> dict[str, Any]:
    if not (isinstance(model, Model) and type(model).__module__.startswith("aeshield.")):
        raise ValueError(f"Only aeshield's own models can be saved, since a file holds no code. Got {type(model)}.")
    parts = {name: _describe(value) for name, value in model.config.items() if isinstance(value, torch.nn.Module)}
    options = {name: value for name, value in model.config.items() if name not in parts}
    return {"kind": model.kind, "options": options, "parts": parts}


def _rebuild(description: dict[str, Any]) -> Model:
    parts = {name: _rebuild(part) for name, part in description["parts"].items()}
    return model_class(description["kind"])(**description["options"], **parts)
