"""Attacks: each maximises a per-image objective inside a budget, and knows nothing of models."""

from collections.abc import Mapping
from functools import partial
from inspect import isclass
from typing import Any

from pydantic import ValidationError

from aeshield.attacks.annealing import Annealing
from aeshield.attacks.apgd import APGD
from aeshield.attacks.attack import Attack
from aeshield.attacks.attack import Search as Search
from aeshield.attacks.carlini_wagner import CarliniWagner
from aeshield.attacks.decisions import HopSkipJump, RayS
from aeshield.attacks.fgsm import FGSM
from aeshield.attacks.pgd import PGD, MomentumPGD
from aeshield.attacks.random_noise import RandomNoise
from aeshield.attacks.square import Square
from aeshield.core.own import resolve
from aeshield.core.settings import describe_faults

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


def build_attack(kind: str, options: Mapping[str, Any] | None = None) -> Any:
    """Make what `evaluate` takes as its attack, or raise a ValueError that names what is wrong.

    `kind` is one of ours, `strong` for the suite, or a user's `module:name`: a class that gets these options, a
    function that also gets them, or an object.
    """
    options = options or {}
    if ":" in kind:
        # ART's attacks are built later, on the model that they attack.
        if isclass(target := resolve(kind)) and not hasattr(target, "generate"):
            return target(**options)
        return partial(target, **options) if options else target
    if kind == "strong":
        if options:
            raise ValueError(f"The strong suite takes no options, got {', '.join(options)}. Choose one attack instead.")
        return None
    if kind not in KINDS:
        raise ValueError(f"There is no attack of kind {kind!r}. The kinds are strong, {', '.join(KINDS)}.")
    try:
        return KINDS[kind](**options)
    except ValidationError as error:
        faults, known = "; ".join(map(str.strip, describe_faults(error).splitlines())), ", ".join(vars(KINDS[kind]()))
        raise ValueError(f"Wrong options for attack {kind!r} ({faults}). It takes {known}.") from None
