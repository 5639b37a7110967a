"""Look inside a torch module, for calls so short that its own machinery would show."""

from typing import Any

from torch import nn


def registered(module: nn.Module, name: str) -> Any:
    """Do `getattr` for a parameter or a part, several times sooner: torch finds those only after an AttributeError."""
    found = module._parameters.get(name, module._modules.get(name))
    return getattr(module, name) if found is None else found


def is_unaltered(module: nn.Module, cls: type) -> bool:
    """Tell whether a module is just a `cls`. The kernels would skip a subclass's methods, and any hooks."""
    if type(module) is not cls or "forward" in module.__dict__ or "loss" in module.__dict__:
        return False
    for parameter in module._parameters.values():
        if parameter is not None and parameter._backward_hooks:
            return False
    return not (
        module._forward_pre_hooks or module._forward_hooks or module._backward_pre_hooks or module._backward_hooks
    )
