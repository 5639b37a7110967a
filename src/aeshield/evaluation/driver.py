"""`evaluate`: sweep the budgets, attack, score, and say when the numbers should not be trusted."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor
from tqdm import tqdm

from aeshield.attacks import Attack, RandomNoise
from aeshield.core.budget import UNIT_RANGE, Bounds, Budget, Norm, as_scale
from aeshield.core.outcome import Outcome, Outcomes
from aeshield.core.progress import bar
from aeshield.core.verdict import Predictor, Verdict
from aeshield.evaluation import masking
from aeshield.evaluation.generation import AnyAttack, aim, as_attack, run_attack
from aeshield.evaluation.scoring import tally
from aeshield.evaluation.suite import StrongSuite
from aeshield.intake.data import Array, Indices, as_sizes
from aeshield.intake.job import Job, admit
from aeshield.intake.probe import AnyModel


def evaluate(
    model: AnyModel,
    images: Array,
    labels: Array | None = None,
    eps: float | Iterable[float] | None = None,
    *,
    attack: AnyAttack | None = None,
    norm: Norm = "linf",
    bounds: Bounds = UNIT_RANGE,
    scale: Any = None,
    clip: bool = True,
    source: AnyModel | None = None,
    targets: Array | None = None,
    draws: int | None = None,
    seed: int = 0,
    keep_images: bool = False,
) -> Outcomes:
    """Attack a classifier or a defense at each budget, and return one `Outcome` for each, in their order.

    Args:
        model: any module or function that `adapt` can make sense of.
        images: (batch, …), as a tensor, an array or a frame; or a loader or a dataset, which brings its own labels.
        labels: the true classes (batch,): indices, one-hot rows, or the model's own names for them.
        eps: one budget or a list of them, in the images' units. 0 gives the clean accuracy.
        attack: one of ours, of Foolbox or of ART, or a function (model, images, labels, budget) that returns
            examples. Leave it out for the strong suite.
        norm: `linf` limits the change of each value, and `l2` the length of the whole change.
        bounds: the images' (low, high): numbers, or arrays with one entry a channel or a feature.
        scale: each feature's share of the budget: feature i may move by `eps * scale[i]`, and 0 fixes it. For a
            table it may be a mapping of column names, in which a column that is left out has 1.
        clip: whether examples stay inside `bounds`.
        source: the model that the attacker sees, if that is not `model`: a bare classifier, or another one.
        targets: the class (batch,) that the attacker wants for each image; by default any wrong one.
        draws: how many of a random model's answers the attacker averages, by default 10. Scoring takes one fresh
            draw for each image.
        seed: seeds the attacks and the model. The caller's own random streams are left as they were.
        keep_images: whether each outcome holds its adversarial images.
    """
    job = admit(model, images, labels, bounds)
    seen = job if source is None else Job.of(source, job.data._replace(labels=Indices(job.labels)))
    images, sizes = seen.images, as_sizes(eps, job.images)
    budgets = [
        Budget(size, norm, clip, job.data.bounds or bounds, as_scale(scale, job.data.features))
        for size in sorted(set(sizes))
    ]
    attack = None if attack is None else as_attack(attack, targeted=targets is not None)
    if not any(sizes):  # clean accuracy needs no gradient
        attack = RandomNoise()
    goal = aim(seen, targets=None if targets is None else Indices(job.targets(targets)), draws=draws)
    goal = replace(goal, stop_early=source is None and not seen.is_random and goal.draws == 1)
    outcomes: dict[float, Outcome] = {}
    with seen.running(seed), bar("evaluate", total=len(budgets)) as progress:
        goal = replace(goal, model=_reporting(goal.model, progress))
        doubts = masking.unaveraged_randomness(seen.is_random, goal.draws)
        if attack is None:
            run = StrongSuite(goal, images, jumps=masking.jumping_scores(seen)).run
        else:
            run = partial(run_attack, attack, goal, images)
        if attack is not None and getattr(attack, "uses_gradient", True):
            loss = attack.loss if isinstance(attack, Attack) else "cross_entropy"
            doubts += masking.flat_gradients(goal.flat_gradients(images, loss))

        for budget in budgets:
            # Seeding each budget anew keeps one attack's examples independent of the other budgets asked for.
            with seen.running(seed):
                examples, signs = run(budget)
            with job.running(seed, "scoring"):
                outcome = tally(job.judge(examples.to(job.images.device)), job.labels, eps=budget.eps)
            warnings = outcome.warnings + signs
            if budget.eps > 0:
                warnings += doubts + masking.rising_curve(outcomes.values(), outcome)
            outcomes[budget.eps] = replace(outcome, images=examples if keep_images else None, warnings=warnings)
            progress.update()
    return Outcomes(outcomes[size] for size in sizes)


def _reporting(model: Predictor, progress: tqdm) -> Predictor:
    """Return the model, counting its queries on the bar: one budget can take minutes, of a length not known ahead."""
    queries = 0

    def counted(images: Tensor) -> Tensor | Verdict:
        nonlocal queries
        queries += len(images)
        progress.set_postfix_str(f"{queries:,} queries", refresh=False)
        progress.update(0)
        return model(images)

    return model if progress.disable else counted
