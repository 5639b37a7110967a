"""Adversarial sets: made once for a source model, and scored by every defense."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor
from tqdm import tqdm

from aeshield.attacks import FGSM, build_attack, build_own_attack
from aeshield.core.budget import Budget
from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.evaluation import gradient_signs, score
from aeshield.evaluation.generation import AnyAttack, generate_each
from aeshield.params import AttackRecipe, Kind, Labels
from aeshield.studies.signs import step_by_signs


class AdversarialSet(NamedTuple):
    stored: Tensor  # examples (budgets, *images); for L∞ FGSM only the int8 signs, from which all budgets follow
    warnings: dict[str, Sequence[str]]  # about the attack, by eps as text, which a JSON header can hold


def make_attack(recipe: Kind) -> AnyAttack:
    if recipe.target is None:
        return build_attack(recipe.kind, recipe.options)
    return build_own_attack(recipe.target, recipe.options)


def is_clipped(name: str) -> bool:
    return not name.endswith("_unclipped")


def make_set(model: Model, clean: Split, name: str, recipe: AttackRecipe, *, seed: int) -> AdversarialSet:
    attack = make_attack(recipe)
    if attack == FGSM() and recipe.norm == "linf":
        return AdversarialSet(make_signs(model, clean, recipe.labels), {})
    labels = _attackers_labels(model, clean, recipe.labels)
    made = AdversarialSet(clean.images.new_empty(len(recipe.eps), *clean.images.shape), {})
    sweep = generate_each(model, clean.images, labels, attack=attack, budgets=_budgets(name, recipe), seed=seed)
    for index, (examples, warnings) in enumerate(tqdm(sweep, desc=name, total=len(recipe.eps), unit="eps")):
        made.stored[index] = examples
        if warnings:
            made.warnings[str(recipe.eps[index])] = warnings
    return made


def make_signs(model: Model, clean: Split, labels: Labels) -> Tensor:
    return gradient_signs(model, clean.images, _attackers_labels(model, clean, labels))


def unpack_set(
    made: AdversarialSet, clean: Tensor, name: str, recipe: AttackRecipe
) -> Iterator[tuple[float, Tensor, Sequence[str]]]:
    """Yield each eps of what `make_set` made, with its images and warnings."""
    stored, warnings = made
    for index, budget in enumerate(_budgets(name, recipe)):
        images = stored[index] if stored.is_floating_point() else step_by_signs(clean, stored, budget)
        yield budget.eps, images, warnings.get(str(budget.eps), ())


def _budgets(name: str, recipe: AttackRecipe) -> list[Budget]:
    return [Budget(eps, recipe.norm, clip=is_clipped(name)) for eps in recipe.eps]


def _attackers_labels(model: Model, clean: Split, labels: Labels) -> Tensor:
    return score(model, clean.images, clean.labels).predictions if labels == "predicted" else clean.labels
