"""`evaluate`: sweep the budgets, attack, score, and say when the numbers should not be trusted."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from torch import Tensor

from aeshield.attacks import Attack
from aeshield.attacks.inputs import frozen
from aeshield.core.budget import Budget, Norm
from aeshield.core.outcome import Outcome
from aeshield.core.seeds import seeded
from aeshield.core.verdict import Predictor
from aeshield.evaluation import masking
from aeshield.evaluation.generation import run_attack
from aeshield.evaluation.scoring import score
from aeshield.evaluation.suite import StrongSuite
from aeshield.evaluation.threat import aim, harmless, is_random


def evaluate(
    model: Predictor,
    images: Tensor,
    labels: Tensor,
    eps: float | Iterable[float],
    *,
    attack: Attack | None = None,
    norm: Norm = "linf",
    clip: bool = True,
    source: Predictor | None = None,
    targets: Tensor | None = None,
    draws: int = 1,
    seed: int = 0,
    keep_images: bool = False,
) -> list[Outcome]:
    """Attack a classifier or a defense on images (batch, …) in [0, 1]; return one outcome an eps, in their order.

    Args:
        labels: the true classes (batch,).
        attack: leave it out for the strong suite.
        clip: whether examples stay inside [0, 1].
        source: the model that the attacker sees, if that is not `model`.
        targets: the class (batch,) that the attacker wants for each image; by default any wrong one.
        draws: how many of a random model's answers the attacker averages. Scoring takes one fresh draw.
        keep_images: whether each outcome holds its adversarial images.
    """
    budgets = [Budget(float(size), norm, clip) for size in (eps if isinstance(eps, Iterable) else [eps])]
    if attack is not None and not isinstance(attack, Attack):
        raise TypeError(
            f"attack must be an attack such as PGD(steps=40), or None for the strong suite; got {attack!r}."
        )
    attacked = model if source is None else source
    outcomes: dict[float, Outcome] = {}
    with frozen(model), frozen(attacked), seeded(seed, device=images.device):
        goal = aim(attacked, images, labels, targets=targets, draws=draws)
        images, scored = images.detach(), harmless(model, images)
        random = is_random(goal.model, images) or draws > 1
        goal = replace(goal, stop_early=attacked is model and not random)
        suite = StrongSuite(goal, images) if attack is None else None
        doubts = masking.unaveraged_randomness(random, draws)
        if attack is None or attack.uses_gradient:
            doubts += masking.flat_gradients(goal.flat_gradients(images, attack.loss if attack else "margin"))

        for budget in sorted(set(budgets), key=lambda budget: budget.eps):
            # Seeding each budget anew keeps one attack's examples independent of the other budgets asked for.
            with seeded(seed, device=images.device):
                examples = suite.run(budget) if suite else run_attack(cast(Attack, attack), goal, images, budget)
                outcome = score(scored, examples, labels, eps=budget.eps)
            warnings = outcome.warnings
            if budget.eps > 0:
                warnings += doubts + masking.rising_curve(outcomes.values(), outcome)
                warnings += masking.search_wins(suite.won_without_gradients if suite else 0, len(images))
            outcomes[budget.eps] = replace(outcome, images=examples if keep_images else None, warnings=warnings)
    return [outcomes[budget.eps] for budget in budgets]
