"""Attacks: each maximises a per-image objective inside a budget, and knows nothing of models."""

from collections.abc import Mapping
from functools import partial
from inspect import isclass
from typing import Any

from pydantic import ValidationError

from aeshield.attacks.annealing import Annealing
from aeshield.attacks.apgd import APGD
from aeshield.attacks.attack import Attack, Search
from aeshield.attacks.carlini_wagner import CarliniWagner
from aeshield.attacks.decisions import HopSkipJump, RayS
from aeshield.attacks.fgsm import FGSM
from aeshield.attacks.pgd import PGD, MomentumPGD
from aeshield.attacks.random_noise import RandomNoise
from aeshield.attacks.square import Square
from aeshield.core.own import resolve

__all__ = [
    "APGD",
    "FGSM",
    "KINDS",
    "PGD",
    "Annealing",
    "Attack",
    "CarliniWagner",
    "HopSkipJump",
    "MomentumPGD",
    "RandomNoise",
    "RayS",
    "Search",
    "Square",
    "build_attack",
    "build_own_attack",
]

KINDS: dict[str, type[Attack]] = {
    "fgsm": FGSM,
    "pgd": PGD,
    "momentum_pgd": MomentumPGD,
    "apgd": APGD,
    "annealing": Annealing,
    "square": Square,
    "rays": RayS,
    "hop_skip_jump": HopSkipJump,
    "random_noise": RandomNoise,
    "carlini_wagner": CarliniWagner,
}


def build_attack(kind: str, options: Mapping[str, Any] | None = None) -> Attack:
    """Make an attack from its kind and options, or raise a ValueError that names what is wrong."""
    if kind not in KINDS:
        raise ValueError(f"There is no attack of kind {kind!r}. The kinds are {', '.join(KINDS)}.")
    try:
        return KINDS[kind](**(options or {}))
    except ValidationError as error:
        faults = "; ".join(": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors())
        known = ", ".join(vars(KINDS[kind]()))
        raise ValueError(f"Wrong options for attack {kind!r} ({faults}). It takes {known}.") from None


def build_own_attack(name: str, options: Mapping[str, Any]) -> Any:
    """Make the attack at `module:name`: a class with these options, a function that also gets them, or an object."""
    target = resolve(name)
    if isclass(target) and not hasattr(target, "generate"):  # ART's are built later, on the model that they attack
        return target(**options)
    return partial(target, **options) if options else target
