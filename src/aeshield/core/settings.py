"""Check settings with pydantic, and say what is wrong with them, key by key."""

from typing import Annotated

from pydantic import Field, ValidationError

Share = Annotated[float, Field(ge=0, le=1)]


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
