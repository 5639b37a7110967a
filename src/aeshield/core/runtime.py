"""Where models and circuits run. The back end is a setting of the process, so a saved model works on any."""

from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    import torch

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


def choose_device(name: str) -> "torch.device":
    """Return the torch device `cpu` or `cuda`, or for `auto` a GPU if there is one.

    A GPU is set to give the same bytes on every run, in full float32. By default cuDNN does neither.
    """
    import torch  # the parameters' reader imports this file, and the download stage should not wait for torch

    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError("device is cuda, but torch finds no GPU. Set it to auto or cpu.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    return torch.device("cuda", 0)
