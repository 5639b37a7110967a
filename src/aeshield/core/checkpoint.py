"""Save and load a classifier or a whole defense. A file holds numbers and JSON, and never code."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from aeshield.core.files import read_tensors, write_tensors
from aeshield.core.model import Model, model_class
from aeshield.core.own import Target, name_of
from aeshield.core.seeds import seeded


def save(
    model: Model,
    path: str | Path,
    *,
    classes: Sequence[str] | None = None,
    preprocessing: Mapping[str, Any] | None = None,
) -> None:
    """Write the model's architecture and weights, with its dataset's `classes` and `preprocessing`."""
    header = {
        "model": _describe(model),
        "shapes_are_stated": True,
        "classes": model.classes if classes is None else classes,
        "preprocessing": model.preprocessing if preprocessing is None else preprocessing,
    }
    write_tensors(Path(path), model.state_dict(), header)


def load(path: str | Path, *, own: Iterable[Target] = ()) -> Model:
    """Read a model, frozen and ready to call on images (batch, *model.image_shape) in [0, 1].

    A part of a user's own class is built only if that class, or its name as `module:Class`, is among `own`.
    """
    weights, header = read_tensors(path)
    if "model" not in header:
        raise ValueError(f"{path} holds no model.")
    description = header["model"] if header.get("shapes_are_stated") else _without_filled_shapes(header["model"])
    # Drawing weights that we then overwrite must not move the caller's seed, and weights that are made in inference
    # mode would never pass a gradient.
    with seeded("load"), torch.inference_mode(False):
        model = _rebuild(description, list(own))
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise ValueError(f"The weights in {path} do not fit its model: {' '.join(str(error).split())}") from None
    model.classes, model.preprocessing = header["classes"], header.get("preprocessing")
    return model.eval().requires_grad_(False)


def _describe(model: torch.nn.Module) -> dict[str, Any]:
    if not (isinstance(model, Model) and "kind" in vars(type(model))):
        raise ValueError(
            f"A file holds no code, so {type(model).__name__} cannot be saved as it is. "
            "Build it as aeshield.Own(YourClass, image_shape=…, options={…})."
        )
    parts = {name: _describe(value) for name, value in model.config.items() if callable(value)}
    options = {name: value for name, value in model.config.items() if name not in parts}
    options |= {name: value.as_data() for name, value in options.items() if hasattr(value, "as_data")}
    return {"kind": model.kind, "options": options, "parts": parts}


def _without_filled_shapes(description: dict[str, Any]) -> dict[str, Any]:
    """In older files a circuit that was built with no `image_shape` has the one that fits its register."""
    options = description["options"]
    if n_qubits := options.get("n_qubits"):
        has_angles = options.get("encoding", "amplitude") != "amplitude"
        filled = [1, 1, n_qubits] if has_angles else [1, 2 ** (n_qubits // 2), 2 ** (n_qubits - n_qubits // 2)]
        options = options | {"image_shape": None} if options["image_shape"] == filled else options
    parts = {name: _without_filled_shapes(part) for name, part in description["parts"].items()}
    return description | {"options": options, "parts": parts}


def _rebuild(description: dict[str, Any], own: list[Target]) -> Model:
    keywords = description["options"] | {name: _rebuild(part, own) for name, part in description["parts"].items()}
    if description["kind"] == "own":
        keywords["target"] = _passed_by_caller(keywords["target"], own)
    return model_class(description["kind"])(**keywords)


def _passed_by_caller(wanted: str, own: list[Target]) -> Target:
    """The class's name is enough, since its module is `__main__` in one program and a file's name in the next."""
    name = wanted.rpartition(":")[2]
    for target in sorted(own, key=lambda target: name_of(target) != wanted):
        if name_of(target).rpartition(":")[2] == name:
            return target
    raise ValueError(
        f"This model was built from {wanted!r}, and loading imports nothing that a file names. "
        "If you trust that code, pass the class: load(path, own=[…]), or --own module:Class in the shell."
    )
