"""Where circuits run. This is a setting of the process, so that a saved model works on any back end."""

from typing import Literal, get_args

Backend = Literal["numba", "pennylane"]

_backend: Backend = "numba"


def set_backend(name: Backend) -> None:
    """Run every circuit on our own kernels (`numba`) or on PennyLane's `default.qubit` (`pennylane`)."""
    global _backend
    if name not in get_args(Backend):
        raise ValueError(f"backend must be one of {get_args(Backend)}, got {name!r}.")
    _backend = name


def get_backend() -> Backend:
    return _backend
