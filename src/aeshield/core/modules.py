"""Tell whether a torch module computes what its class says, so that it can be reasoned about without running it."""

from collections.abc import Collection
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_KNOWN_PACKAGES = ("aeshield.", "torch.nn.modules.")


def alteration(module: Any, *, besides: Collection[str] = ()) -> str | None:
    """Say how one module, leaving its parts aside, may differ from a class of ours or of torch's; None if it cannot.

    `besides` names attributes that may be any function, since the caller looks into them itself.
    """
    if not (isinstance(module, nn.Module) and is_known(type(module))):
        return "is neither a class of aeshield's nor a plain torch layer"
    if any(getattr(module, hooks) or getattr(torch_module, f"_global{hooks}") for hooks in _HOOKS):
        return "has a hook"
    # `functools.wraps` copies a function's `__module__`, but not its globals.
    if not getattr(type(module).forward, "__globals__", {}).get("__name__", "").startswith(_KNOWN_PACKAGES):
        return "has a replaced `forward`"
    for name, value in vars(module).items():
        if callable(value) and name not in besides and (isinstance(value, nn.Module) or not is_known(type(value))):
            return f"has a replaced `{name}`" if hasattr(type(module), name) else f"calls `{name}`, a function of yours"
    for name, weight in (module._parameters | module._buffers).items():
        if weight is not None and (type(weight) not in (Tensor, nn.Parameter) or weight._backward_hooks):
            return f"has a hook on `{name}`, or a subclass of Tensor there"
    return None


def is_unaltered(model: Any) -> bool:
    """Tell whether a model and all its parts are just what their classes say."""
    return alteration(model) is None and not any(map(alteration, model.modules()))


def is_known(cls: type) -> bool:
    """Tell whether a class is one of ours, or a plain layer of torch's."""
    return cls.__module__.startswith(_KNOWN_PACKAGES)
