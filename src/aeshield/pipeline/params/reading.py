"""Read a parameter file, and name each fault by its key."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from aeshield.core.settings import describe_faults
from aeshield.pipeline.params.trees import for_dataset, is_first_form, read_yaml, with_likes
from aeshield.pipeline.params.whole import Params

FIRST_FORM = (
    "This project is from an earlier aeshield. Run `aeshield init .` in it: that rewrites params.yaml and the presets, "
    "and keeps a copy of every file that you edited."
)


def load_params(path: Path) -> dict[str, Params]:
    """Read and check a parameter file, and return the parameters as each dataset sees them."""
    return check_params(read_yaml(path), str(path))


def refuse_first_form(tree: Any) -> None:
    if is_first_form(tree):
        raise ValueError(FIRST_FORM)


def check_params(tree: Any, origin: str = "params.yaml") -> dict[str, Params]:
    """Raise a ValueError that names each wrong key."""
    refuse_first_form(tree)
    if not isinstance(tree, dict):
        raise ValueError(f"{origin} must hold keys and values.")
    known = [name for key in ("datasets", "sources") if isinstance(tree.get(key), dict) for name in tree[key]]

    def seen_by(dataset: str) -> Params:
        heading = f"{origin} is wrong{f' for the dataset {dataset}' if dataset else ''}:"
        try:
            return Params.model_validate(for_dataset(with_likes(tree), dataset, list(dict.fromkeys(known))))
        except ValidationError as error:
            raise ValueError(f"{heading}\n{describe_faults(error)}") from None
        except ValueError as error:
            raise ValueError(f"{heading}\n  {error}") from None

    return {name: seen_by(name) for name in seen_by("").datasets}
