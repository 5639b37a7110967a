"""Adversarial examples from one attack: made once, to be scored by any number of defenses."""

import torch
from torch import Tensor

from aeshield.attacks.attack import Attack
from aeshield.attacks.inputs import frozen
from aeshield.attacks.objective import all_gradients, read_all, row_batches
from aeshield.core.budget import Budget
from aeshield.core.seeds import seeded
from aeshield.core.verdict import Predictor, judge
from aeshield.evaluation.goals import Goal
from aeshield.evaluation.threat import aim


def generate(
    model: Predictor,
    images: Tensor,
    labels: Tensor,
    *,
    attack: Attack,
    budget: Budget,
    targets: Tensor | None = None,
    draws: int = 1,
    seed: int = 0,
) -> Tensor:
    """Return the attack's example for each of images (batch, …) in [0, 1]. The options are those of `evaluate`."""
    with frozen(model), seeded(seed, device=images.device):
        return run_attack(attack, aim(model, images, labels, targets=targets, draws=draws), images.detach(), budget)


def gradient_signs(model: Predictor, images: Tensor, labels: Tensor) -> Tensor:
    """Return the int8 signs from which `budget.project(images + eps * signs, around=images)` is L∞ FGSM at any eps."""
    with frozen(model), seeded(0, device=images.device):
        objective = aim(model, images, labels).fooling("cross_entropy")
        return torch.cat([gradient.sign().to(torch.int8) for gradient in all_gradients(objective, images)])


def run_attack(attack: Attack, goal: Goal, images: Tensor, budget: Budget) -> Tensor:
    """Give the attack the objective that it asks for, and return one example an image."""
    if budget.eps == 0 or not len(images):
        return images.clone()
    if not attack.rivals or goal.targets is not None:
        return attack(goal.fooling(attack.loss), images, budget)
    rivals = goal.likeliest_rivals(judge(goal.model, images), attack.rivals)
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
