"""`evaluate`: sweep the budgets, attack, score, and say when the numbers should not be trusted."""

from collections.abc import Iterable
from dataclasses import replace

from aeshield.attacks import Attack
from aeshield.attacks.inputs import Array, as_images, frozen
from aeshield.core.budget import UNIT_RANGE, Bounds, Budget, Norm
from aeshield.core.outcome import Outcome
from aeshield.core.seeds import seeded
from aeshield.core.verdict import judge
from aeshield.evaluation import masking
from aeshield.evaluation.generation import AnyAttack, as_attack, run_attack
from aeshield.evaluation.probe import AnyModel, adapt
from aeshield.evaluation.progress import budget_bar, reporting
from aeshield.evaluation.scoring import tally
from aeshield.evaluation.suite import StrongSuite
from aeshield.evaluation.threat import aim, is_random


def evaluate(
    model: AnyModel,
    images: Array,
    labels: Array,
    eps: float | Iterable[float],
    *,
    attack: AnyAttack | None = None,
    norm: Norm = "linf",
    bounds: Bounds = UNIT_RANGE,
    clip: bool = True,
    source: AnyModel | None = None,
    targets: Array | None = None,
    draws: int = 1,
    seed: int = 0,
    keep_images: bool = False,
) -> list[Outcome]:
    """Attack a classifier or a defense on images (batch, …); return one outcome an eps, in their order.

    Args:
        model: any module or function that `adapt` can make sense of.
        labels: the true classes (batch,).
        attack: one of ours, of Foolbox or of ART, or a function (model, images, labels, budget) that returns
            examples. Leave it out for the strong suite.
        bounds: the images' (low, high), in whose units eps is: numbers, or arrays with one entry a feature.
        clip: whether examples stay inside `bounds`.
        source: the model that the attacker sees, if that is not `model`.
        targets: the class (batch,) that the attacker wants for each image; by default any wrong one.
        draws: how many of a random model's answers the attacker averages. Scoring takes one fresh draw.
        keep_images: whether each outcome holds its adversarial images.
    """
    budgets = [Budget(float(size), norm, clip, bounds) for size in (eps if isinstance(eps, Iterable) else [eps])]
    if attack is not None:
        attack = as_attack(attack, targeted=targets is not None)
    images = as_images(images, bounds)
    attacked = model if source is None else source
    outcomes: dict[float, Outcome] = {}
    with frozen(model), frozen(attacked), seeded(seed, device=images.device), budget_bar(len(set(budgets))) as bar:
        scored = adapt(model, images)
        seen = scored if attacked is model else adapt(attacked, images)
        goal = aim(reporting(seen, bar), images, labels, targets=targets, draws=draws)
        random = is_random(goal.model, images) or draws > 1
        goal = replace(goal, stop_early=attacked is model and not random)
        suite = StrongSuite(goal, images) if attack is None else None
        doubts = masking.unaveraged_randomness(random, draws)
        if not isinstance(attack, Attack) or attack.uses_gradient:
            loss = "margin" if attack is None else attack.loss if isinstance(attack, Attack) else "cross_entropy"
            doubts += masking.flat_gradients(goal.flat_gradients(images, loss))

        for budget in sorted(set(budgets), key=lambda budget: budget.eps):
            # Seeding each budget anew keeps one attack's examples independent of the other budgets asked for.
            with seeded(seed, device=images.device):
                if attack is not None:
                    examples, strays = run_attack(attack, goal, images, budget)
                elif suite:
                    examples, strays = suite.run(budget), ()
                outcome = tally(judge(scored, examples), goal.labels, eps=budget.eps)
            warnings = outcome.warnings + strays
            if budget.eps > 0:
                warnings += doubts + masking.rising_curve(outcomes.values(), outcome)
                warnings += masking.search_wins(suite.won_without_gradients if suite else 0, len(images))
            outcomes[budget.eps] = replace(outcome, images=examples if keep_images else None, warnings=warnings)
            bar.update()
    return [outcomes[budget.eps] for budget in budgets]
