"""Adversarial sets: made once for a source model, and scored by every defense."""

from collections.abc import Iterator

import torch
from torch import Tensor
from tqdm import tqdm

from aeshield.attacks import FGSM, build_attack, build_own_attack
from aeshield.core.budget import Budget
from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.evaluation import generate, gradient_signs, score
from aeshield.evaluation.generation import AnyAttack
from aeshield.params import AttackRecipe, Kind, Labels
from aeshield.studies.noise import step_by_signs


def make_attack(recipe: Kind) -> AnyAttack:
    if recipe.target is None:
        return build_attack(recipe.kind, recipe.options)
    return build_own_attack(recipe.target, recipe.options)


def make_set(model: Model, clean: Split, name: str, recipe: AttackRecipe, *, seed: int) -> Tensor:
    """Return examples (budgets, *images). For L∞ FGSM return only the int8 signs, from which all budgets follow."""
    attack = make_attack(recipe)
    if attack == FGSM() and recipe.norm == "linf":
        return make_signs(model, clean, recipe.labels)
    labels = _attackers_labels(model, clean, recipe.labels)
    examples = torch.empty(len(recipe.eps), *clean.images.shape, device=clean.images.device)
    for index, budget in enumerate(tqdm(_budgets(name, recipe), desc=name, unit="eps")):
        examples[index] = generate(model, clean.images, labels, attack=attack, budget=budget, seed=seed)
    return examples


def make_signs(model: Model, clean: Split, labels: Labels) -> Tensor:
    return gradient_signs(model, clean.images, _attackers_labels(model, clean, labels))


def unpack_set(stored: Tensor, clean: Tensor, name: str, recipe: AttackRecipe) -> Iterator[tuple[float, Tensor]]:
    """Yield each eps of what `make_set` made, with its images."""
    for index, budget in enumerate(_budgets(name, recipe)):
        yield budget.eps, stored[index] if stored.is_floating_point() else step_by_signs(clean, stored, budget)


def _budgets(name: str, recipe: AttackRecipe) -> list[Budget]:
    return [Budget(eps, recipe.norm, clip=not name.endswith("_unclipped")) for eps in recipe.eps]


def _attackers_labels(model: Model, clean: Split, labels: Labels) -> Tensor:
    return score(model, clean.images, clean.labels).predictions if labels == "predicted" else clean.labels
