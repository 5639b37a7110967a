"""Adversarial examples from one attack: made once, to be scored by any number of defenses."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from aeshield.attacks import KINDS, Attack
from aeshield.attacks.objective import all_gradients, read_all, row_batches
from aeshield.core.budget import UNIT_RANGE, Bounds, Budget
from aeshield.core.verdict import Predictor, Verdict, as_verdict, judge
from aeshield.evaluation.goals import Goal
from aeshield.intake.data import Array
from aeshield.intake.foreign import AttackFunction, as_function, confine, run_function
from aeshield.intake.job import Job, admit
from aeshield.intake.probe import AnyModel

AnyAttack = Any  # an `Attack`, an attack of Foolbox or ART, or a function (model, images, labels, budget)
DEFAULT_DRAWS = 10

_PROBED_IMAGES = 2
_THROUGH_NUMPY = "Can't call numpy() on Tensor that requires grad"


def generate(
    model: AnyModel,
    images: Array,
    labels: Array | None = None,
    *,
    attack: AnyAttack,
    budget: Budget,
    targets: Array | None = None,
    draws: int | None = None,
    seed: int = 0,
) -> Tensor:
    """Return the attack's example for each of images (batch, …) in the budget's bounds. Options are `evaluate`'s."""
    ((examples, doubts),) = generate_each(
        model, images, labels, attack=attack, budgets=[budget], targets=targets, draws=draws, seed=seed
    )
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return examples


def generate_each(
    model: AnyModel,
    images: Array,
    labels: Array | None = None,
    *,
    attack: AnyAttack,
    budgets: Sequence[Budget],
    targets: Array | None = None,
    draws: int | None = None,
    seed: int = 0,
) -> Iterator[tuple[Tensor, tuple[str, ...]]]:
    """Yield what `generate` returns, and its warnings, for each budget."""
    attack, job = as_attack(attack, targeted=targets is not None), admit(model, images, labels, budgets[0].bounds)
    goal = aim(job, targets=targets, draws=draws)
    for budget in budgets:
        with job.running(seed):
            found = run_attack(attack, goal, job.images, budget)
        yield found


def gradient_signs(
    model: AnyModel, images: Array, labels: Array | None = None, *, bounds: Bounds = UNIT_RANGE
) -> Tensor:
    """Return the int8 signs from which `budget.project(images + eps * signs, around=images)` is L∞ FGSM at any eps."""
    job = admit(model, images, labels, bounds)
    objective = aim(job).fooling("cross_entropy")
    with job.running(0):
        return torch.cat([gradient.sign().to(torch.int8) for gradient in all_gradients(objective, job.images)])


def as_attack(attack: AnyAttack, *, targeted: bool) -> Attack | AttackFunction:
    """Return what `run_attack` takes, or raise a TypeError."""
    return attack if isinstance(attack, Attack) else as_function(attack, targeted=targeted)


def run_attack(
    attack: Attack | AttackFunction, goal: Goal, images: Tensor, budget: Budget
) -> tuple[Tensor, tuple[str, ...]]:
    """Return one example an image, inside the budget, and any warning about the attack."""
    if budget.eps == 0 or not len(images):
        return images.clone(), ()
    if not isinstance(attack, Attack):
        examples = run_function(attack, goal.mean_verdict, images, goal.labels, goal.targets, budget)
        return confine(examples, images, budget)
    if type(attack) in KINDS.values():
        return _climb(attack, goal, images, budget), ()
    # A subclass may have replaced the loop that projects.
    return confine(_climb(attack, goal, images.clone(), budget), images, budget)


def aim(job: Job, *, targets: Array | None = None, draws: int | None = None) -> Goal:
    """Return the goal of fooling a job's model. By default a random one is averaged over some `draws`."""
    if draws is not None and draws < 1:
        raise ValueError(f"draws must be 1 or more, got {draws}.")
    labels, targets = job.labels, None if targets is None else job.targets(targets)
    with job.running("probe"):
        model = partial(_detached, job.model) if _goes_through_numpy(job.model, job.images) else job.model
    return Goal(model, labels, targets, draws=draws or (DEFAULT_DRAWS if job.is_random else 1))


def _climb(attack: Attack, goal: Goal, images: Tensor, budget: Budget) -> Tensor:
    """Give the attack the objective that it asks for."""
    if not attack.rivals or goal.targets is not None:
        return attack(goal.fooling(attack.loss), images, budget)
    rivals = goal.likeliest_rivals(judge(goal.mean_verdict, images), attack.rivals)
    return attack_rivals(attack, goal, images, budget, rivals)[0]


def attack_rivals(attack: Attack, goal: Goal, images: Tensor, budget: Budget, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """Attack the classes `rivals` (batch, n) side by side; return the best examples and all values (batch, n)."""
    best, values = [], []
    for rows in row_batches(images):
        part, copies = goal.select(rows), images[rows].repeat_interleave(rivals.shape[1], dim=0)
        examples = attack(part.fooling(attack.loss, rivals=rivals[rows]), copies, budget)
        values.append(read_all(part.fooling(rivals=rivals[rows]), examples).value.view(len(rows), -1))
        best.append(examples.unflatten(0, (len(rows), -1))[torch.arange(len(rows)), values[-1].argmax(dim=1)])
    return torch.cat(best), torch.cat(values)


def _goes_through_numpy(model: Predictor, images: Tensor) -> bool:
    """That is the one error which only says that there is no gradient. Any other shows when an attack needs one."""
    try:
        with torch.enable_grad():
            as_verdict(model(images[:_PROBED_IMAGES].clone().requires_grad_()))
    except Exception as error:  # a caller's code may raise anything
        return _THROUGH_NUMPY in f"{error} {error.__cause__}"
    return False


@torch.no_grad()
def _detached(model: Predictor, images: Tensor) -> Tensor | Verdict:
    return model(images.detach())
