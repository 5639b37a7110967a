"""Call a function of torch tensors on PennyLane's arrays, and give its gradient to whichever library asks for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
import torch
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval, isbox
from pennylane.exceptions import DeviceError
from torch import Tensor

_Function = Callable[[list[Tensor]], Tensor]


def call(function: _Function, arrays: Sequence[Any]) -> Any:
    """Return the real result in the arrays' own interface: torch, PennyLane's autograd, or NumPy."""
    interface = qml.math.get_interface(*arrays) if arrays else "numpy"
    if interface == "torch":
        device = next(array.device for array in arrays if isinstance(array, Tensor))
        return function([array.cpu() if isinstance(array, Tensor) else _as_tensor(array) for array in arrays]).to(
            device
        )
    if interface not in ("numpy", "autograd"):
        raise DeviceError(
            f"aeshield.qubit backpropagates in torch and autograd, and not in {interface}. "
            "Give the QNode diff_method='parameter-shift'."
        )
    if any(map(isbox, arrays)):
        return _with_autograd(function, *arrays)
    values = function(list(map(_as_tensor, arrays))).numpy()
    return qml.numpy.tensor(values) if interface == "autograd" else values


def _as_tensor(array: Any) -> Tensor:
    return torch.from_numpy(np.array(array))


def _with_autograd(function: _Function, *arrays: Any) -> Any:
    """One step of autograd's graph, whose gradient comes from the torch graph that it keeps."""
    leaves = [_as_tensor(getval(array)).requires_grad_(isbox(array)) for array in arrays]
    with torch.enable_grad():
        result = function(leaves)

    def backward(numbers: Sequence[int], answer: Any, arguments: Sequence[Any], cotangent: Any) -> tuple[Any, ...]:
        if isbox(answer) or isbox(cotangent):  # the gradient is itself being differentiated
            return tuple(_with_autograd(partial(_gradient, function, n), cotangent, *arguments) for n in numbers)
        found = _pulled_back(result, _as_tensor(cotangent), [leaves[number] for number in numbers])
        return tuple(each.numpy() for each in found)

    step = primitive(lambda *_: result.detach().numpy())
    defvjp_argnums(step, lambda numbers, answer, arguments, _: partial(backward, numbers, answer, arguments))
    return step(*arrays)


def _gradient(function: _Function, number: int, tensors: list[Tensor]) -> Tensor:
    cotangent, *leaves = tensors
    wanted = leaves[number].requires_grad_()
    return _pulled_back(function(leaves), cotangent, [wanted], create_graph=True)[0]


@torch.enable_grad()
def _pulled_back(
    result: Tensor, cotangent: Tensor, leaves: list[Tensor], *, create_graph: bool = False
) -> list[Tensor]:
    """Autograd's gradient of a complex number is the conjugate of torch's."""
    total = (result * cotangent).real.sum() + sum(0 * leaf.real.sum() for leaf in leaves)
    found = torch.autograd.grad(total, leaves, retain_graph=True, create_graph=create_graph)
    return [each.conj().resolve_conj() for each in found]
