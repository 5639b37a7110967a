"""Attacks from elsewhere, as functions of one form. Foolbox and ART are imported only for their own attacks."""

import copy
import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aeshield.attacks.objective import row_batches
from aeshield.core.budget import Budget, limits, per_image
from aeshield.core.verdict import Predictor
from aeshield.intake.adapter import Logits
from aeshield.intake.data import Array, as_tensor

# attack(model, images, labels, budget) gives examples. It also gets `targets=`, if there are any.
AttackFunction = Callable[..., Any]

_ORDERS = {"linf": math.inf, "l2": 2}
_CONTRACT = "attack(model, images, labels, budget)"
_ROUNDING = 1e-5


def as_function(attack: Any, *, targeted: bool) -> AttackFunction:
    """Return a Foolbox attack, an ART attack or a plain function in the one form, or raise a TypeError."""
    maker = attack.func if isinstance(attack, partial) else attack
    packages = {
        base.__module__.partition(".")[0] for base in (maker if isinstance(maker, type) else type(maker)).__mro__
    }
    if "art" in packages and hasattr(maker, "generate"):
        return partial(_run_art, attack)
    if isinstance(maker, type):
        raise TypeError(f"attack must be an object, got the class {maker.__name__}. Pass {maker.__name__}().")
    if "foolbox" in packages:
        return partial(_run_foolbox, attack)
    try:
        inspect.signature(attack).bind(*range(4), **({"targets": None} if targeted else {}))
    except TypeError as error:
        raise TypeError(
            "attack must be an attack such as PGD(steps=40), one of Foolbox or ART, or a function "
            f"{_CONTRACT}{' that also takes targets=' if targeted else ''}; got {attack!r} ({error})."
        ) from None
    return attack


def run_function(
    attack: AttackFunction, model: Predictor, images: Tensor, labels: Tensor, targets: Tensor | None, budget: Budget
) -> Tensor:
    """Call the attack on copies of the images, batch by batch, and return whatever it makes of them."""
    # Some of ART's attacks drift into float64.
    plain, examples = Logits(lambda points: model(points.to(images.dtype))), []
    with torch.enable_grad():
        for rows in row_batches(images):
            aimed = {} if targets is None else {"targets": targets[rows]}
            examples.append(_like(attack(plain, images[rows], labels[rows], budget, **aimed), images[rows]))
    return torch.cat(examples)


def confine(examples: Array, images: Tensor, budget: Budget) -> tuple[Tensor, tuple[str, ...]]:
    """Return the examples inside the budget, and a warning if any had left it by more than rounding."""
    examples = _like(examples, images)
    finite = examples.isfinite().flatten(1).all(dim=1)
    inside = budget.project(torch.where(per_image(finite, images), examples, images), around=images)
    rounding = max(_ROUNDING, 2 * torch.finfo(images.dtype).eps) * (
        images.abs() + budget.scaled(torch.full_like(images, budget.eps))
    )
    strayed = ~finite | ((inside - examples).abs() > rounding).flatten(1).any(dim=1)
    warning = (
        f"The attack left its budget or the range on {int(strayed.sum())} of {len(images)} images at eps "
        f"{budget.eps:g}. Those examples were projected back first, so the true accuracy may be lower."
    )
    return inside, (warning,) if strayed.any() else ()


def _run_foolbox(
    attack: Any, model: nn.Module, images: Tensor, labels: Tensor, budget: Budget, targets: Tensor | None = None
) -> Tensor:
    import foolbox

    _check_norm(attack, getattr(getattr(attack, "distance", None), "p", None), budget)
    bounds = _hull(images, budget)
    criterion = foolbox.Misclassification(labels) if targets is None else foolbox.TargetedMisclassification(targets)
    wrapped = foolbox.PyTorchModel(model, bounds=bounds, device=images.device)
    return attack(wrapped, images.clamp(*bounds), criterion, epsilons=budget.eps)[1]


def _run_art(
    attack: Any, model: nn.Module, images: Tensor, labels: Tensor, budget: Budget, targets: Tensor | None = None
) -> np.ndarray:
    with torch.no_grad():
        logits = model(images)
    if isinstance(attack, type | partial):
        attack = _build_art(attack, model, images, logits.shape[1], budget)
    else:
        _check_estimator(attack.estimator, images, logits)
        attack = copy.deepcopy(attack, {id(attack.estimator): attack.estimator})
    _check_norm(attack, getattr(attack, "norm", None), budget)
    _set_eps(attack, budget.eps)
    if targets is not None:
        attack.set_params(targeted=True)
    elif attack.targeted and not hasattr(attack, "attacks"):  # AutoAttack picks its own targets
        raise ValueError(f"{type(attack).__name__} is targeted, so it needs targets=.")
    classes = nn.functional.one_hot(labels if targets is None else targets, attack.estimator.nb_classes)
    return attack.generate(x=_for_art(attack.estimator, images), y=classes.float().cpu().numpy()).reshape(images.shape)


def _build_art(maker: Any, model: nn.Module, images: Tensor, n_classes: int, budget: Budget) -> Any:
    from art.estimators.classification import PyTorchClassifier

    estimator = PyTorchClassifier(
        model,
        loss=nn.CrossEntropyLoss(),
        input_shape=tuple(images.shape[1:]),
        nb_classes=n_classes,
        clip_values=_hull(images, budget),
        device_type="cpu" if images.is_cpu else "gpu",
    )
    options = {"norm": _ORDERS[budget.norm], "verbose": False}
    open_options = inspect.signature(maker).parameters.keys() - getattr(maker, "keywords", {}).keys()
    return maker(estimator, **{name: value for name, value in options.items() if name in open_options})


def _for_art(estimator: Any, images: Tensor) -> np.ndarray:
    """ART works in float32, and in its estimator's shape, which may be flat."""
    flat = tuple(estimator.input_shape or ()) == (images[0].numel(),)
    return (images.flatten(1) if flat else images).float().cpu().numpy()


def _check_estimator(estimator: Any, images: Tensor, logits: Tensor) -> None:
    """An ART attack climbs the model that it was built on, whatever model is being evaluated."""
    theirs = estimator.predict(_for_art(estimator, images))[:, : logits.shape[1]]
    differing = int((theirs.argmax(axis=1) != logits.argmax(dim=1).cpu().numpy()).sum())
    if theirs.shape[1] > 1 and differing > 0.01 * len(images):
        raise ValueError(
            f"The ART attack was built on another model: its estimator disagrees on {differing} of {len(images)} "
            "images. Build it on this model or pass its class; for a transfer attack, pass that model as source=."
        )


def _set_eps(attack: Any, eps: float) -> None:
    """Give an ART attack, and those that it consists of, this eps. Their steps keep their share of it."""
    if "eps" in attack.attack_params:
        has_step = "eps_step" in attack.attack_params
        attack.set_params(eps=eps, **({"eps_step": float(attack.eps_step / attack.eps * eps)} if has_step else {}))
    for part in getattr(attack, "attacks", ()):
        _set_eps(part, eps)


def _check_norm(attack: Any, order: float | str | None, budget: Budget) -> None:
    if budget.scale is not None:
        raise ValueError(
            f"{type(attack).__name__} gives all features one budget, so it takes no scale. Use one of ours."
        )
    if order is not None and float(order) != _ORDERS[budget.norm]:
        raise ValueError(
            f"{type(attack).__name__} works in the L{float(order):g} norm, but the budget has norm={budget.norm!r}. "
            "Make the two agree, in 'linf' or 'l2'."
        )


def _hull(images: Tensor, budget: Budget) -> tuple[float, float]:
    """Return one finite range that holds every allowed example, as both libraries want it."""
    low, high = (torch.as_tensor(limit, dtype=torch.float64) for limit in limits(budget.bounds, images))
    if budget.clip and low.isfinite().all() and high.isfinite().all():
        return float(low.min()), float(high.max())
    reach = [budget.project(images + side * budget.eps, around=images) for side in (-1, 1)]
    slop = budget.eps if budget.norm == "l2" else 0  # there, one pixel may take the whole budget
    return float(reach[0].min()) - slop, float(reach[1].max()) + slop


def _like(examples: Array, images: Tensor) -> Tensor:
    found = tuple(examples.shape) if isinstance(examples, Tensor | np.ndarray) else type(examples).__name__
    if found != tuple(images.shape):
        raise ValueError(f"The attack must return one array of examples, of shape {tuple(images.shape)}, got {found}.")
    return as_tensor(examples, name="examples").detach().to(images)
