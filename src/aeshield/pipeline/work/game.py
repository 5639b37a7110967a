"""The attacker and the defender of a classifier on codes adapt to each other in turns, as Sahay et al. propose."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import linprog
from torch import Tensor

from aeshield.attacks import FGSM
from aeshield.core.budget import Budget
from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.evaluation.generation import generate
from aeshield.evaluation.scoring import score
from aeshield.pipeline.work import attacking
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.records import Records
from aeshield.training import fit

Attacker = Callable[[Tensor, Tensor], Tensor]  # from images and labels to examples


class Equilibrium(NamedTuple):
    """How often each side should play each of its strategies, and the payoff that neither can then improve on."""

    defenders: np.ndarray
    attackers: np.ndarray
    value: float


def play(
    bench: Bench, classifier: str, rounds: int, n_images: int, eps: float, scale: Any, attack: Any, **trainings: Any
) -> None:
    """Record every attacker against every defender, and save the defenders.

    Defender 0 is the study's defense, and attacker 0 is FGSM on the bare classifier. Attacker r + 1 knows defender r,
    and defender r has trained on attackers 0 to r. All know the true labels.
    """
    target, defenders, records = bench.load("target"), [bench.load("model")], Records(bench, classifier=classifier)
    train, test = bench.split("train", target.image_shape), bench.split("test", target.image_shape)[:n_images]
    examples = partial(generate, budget=Budget(eps, scale=bench.scale({"scale": scale})), seed=bench.seed)
    informed = partial(examples, attack=attacking.make_attack(attack))
    attackers: list[Attacker] = [partial(examples, target, attack=FGSM()), partial(informed, defenders[0])]
    for turn in range(1, rounds + 1):
        defenders.append(_retrained(defenders[-1], attackers, train, seed=f"{bench.seed}/game/{turn}", **trainings))
        attackers.append(partial(informed, defenders[-1]))

    sets = (attacker(test.images, test.labels) for attacker in attackers)
    right = np.array([[score(model, images, test.labels).correct_accepted for model in defenders] for images in sets]).T
    clean = [score(model, test.images, test.labels).correct_accepted for model in defenders]
    mix = equilibrium(right / len(test))
    for (row, column), count in np.ndenumerate(right):
        counts = dict(right=int(count), right_clean=clean[row], total=len(test))
        shares = dict(defender_share=mix.defenders[row], attacker_share=mix.attackers[column], value=100 * mix.value)
        records.add("game", eps=eps, defender=row, attacker=column, **counts, **shares)
    for turn, defender in enumerate(defenders):
        bench.save(defender, f"defender{turn}")
    records.write()


def try_out(bench: Bench, attack: Any, **_: Any) -> None:
    attacking.try_out(bench, attack)
    if attack["kind"] == "strong" or not list(bench.load("model").get_submodule("front").parameters()):
        raise ValueError("the game needs a single attack, and an encoder with weights to train")


def equilibrium(payoffs: np.ndarray) -> Equilibrium:
    """Solve the zero-sum game in which the defender picks a row, and wins what the attacker's column leaves."""
    n_rows, n_columns = payoffs.shape
    # Maximise v over mixtures p, where no column leaves less than v. The duals are the attacker's mixture.
    solution = linprog(
        c=[*np.zeros(n_rows), -1],
        A_ub=np.c_[-payoffs.T, np.ones(n_columns)],
        b_ub=np.zeros(n_columns),
        A_eq=[[*np.ones(n_rows), 0]],
        b_eq=[1],
        bounds=[*[(0, None)] * n_rows, (None, None)],
    )
    return Equilibrium(abs(solution.x[:-1]), abs(solution.ineqlin.marginals), -solution.fun)


def _retrained(
    defense: Model, attackers: list[Attacker], train: Split, *, seed: str, dae: Any, code_classifier: Any
) -> Model:
    """Train both parts further on all images clean, and once more with an equal share from each attacker."""
    shares = torch.arange(len(train)).tensor_split(len(attackers))
    attacked = [attack(train.images[rows], train.labels[rows]) for attack, rows in zip(attackers, shares, strict=True)]
    inputs, twice = torch.cat([train.images, *attacked]), train + train
    new: Any = deepcopy(defense).requires_grad_()
    fit(new.front.autoencoder, inputs, twice.images, seed=seed, name=f"{seed}: DAE", **dae)
    with torch.no_grad():
        codes = torch.cat([new.front(batch) for batch in inputs.split(10_000)])
    fit(new.classifier, codes, twice.labels, seed=seed, name=f"{seed}: classifier", **code_classifier)
    return new.eval().requires_grad_(False)
