"""Read a parameter file, and name each fault by its key."""

from pathlib import Path

from pydantic import ValidationError

from aeshield.params.trees import for_dataset, read_yaml
from aeshield.params.whole import Params


def load_params(path: Path) -> Params:
    """Read and check a parameter file, or raise a ValueError that names each wrong key."""
    try:
        return Params.model_validate(read_yaml(path))
    except ValidationError as error:
        raise ValueError(f"{path} is wrong:\n{describe_faults(error)}") from None


def params_for(params: Params, dataset: str) -> Params:
    """Return the parameters as one dataset sees them."""
    try:
        return Params.model_validate(for_dataset(params.model_dump(by_alias=True, exclude_unset=True), dataset))
    except ValidationError as error:
        raise ValueError(f"params.yaml is wrong for the dataset {dataset}:\n{describe_faults(error)}") from None


def describe_faults(error: ValidationError, *, under: str = "") -> str:
    """Give one line a fault: its key, below the key `under`, then the rule and the value."""
    lines = []
    for fault in error.errors():
        key = ".".join(map(str, filter(lambda part: part != "", [under, *fault["loc"]])))
        if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            rule = "there is no such key"
        elif fault["type"].startswith("missing"):
            rule = "this key is missing"
        elif fault["type"] == "value_error":
            rule = fault["msg"].removeprefix("Value error, ")
        else:
            rule = f"{fault['msg']}, got {fault['input']!r}"
        lines.append(f"  {key}: {rule}" if key else f"  {rule}")
    return "\n".join(lines)
