"""The trained models that come with the package."""

from pathlib import Path
from typing import Any

from aeshield.core.checkpoint import load

# In the wheel, or else in the checkout around the package, whose copies for runs and tests thus hold no weights.
_IN_WHEEL = Path(__file__).parents[1] / "trained"
FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "pretrained"
TABLE = FOLDER / "models.csv"


def pretrained(name: str | None = None) -> Any:
    """Return a trained model that comes with aeshield, such as `pretrained("mnist/proved_cnn")`, ready to call.

    It takes images of its `image_shape`, in [0, 1]. With no name, this returns a pandas frame of all such models. Each
    has its `clean`, `attacked` and `proved` accuracy in percent, at one `eps` in L∞ and on the first so many test
    `images`, and the `recipe` that trains it.
    """
    if name is not None:
        if (file := find(name)) is None:
            raise ValueError(f"There is no pretrained model {name!r}. Choose from {', '.join(names())}.")
        return load(file)
    import pandas as pd  # which is slow to import

    return pd.read_csv(TABLE, index_col="name")


def names() -> list[str]:
    return sorted(f"{file.parent.name}/{file.stem}" for file in FOLDER.glob("*/*.safetensors"))


def find(name: str) -> Path | None:
    return FOLDER / f"{name}.safetensors" if name in names() else None
