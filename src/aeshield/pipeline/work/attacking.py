"""Adversarial sets: made once for a source model, and scored by every defense."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from aeshield.attacks import FGSM, build_attack
from aeshield.core.budget import Budget
from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.evaluation.driver import evaluate
from aeshield.evaluation.generation import AnyAttack, as_attack, generate, generate_each, gradient_signs
from aeshield.evaluation.scoring import score
from aeshield.intake.job import admit
from aeshield.pipeline.work.bench import AdversarialSet, Bench


def make_attack(recipe: Mapping[str, Any]) -> AnyAttack | None:
    return build_attack(recipe["target"] or recipe["kind"], recipe["options"])


def options_of(bench: Bench, model: Model, images: Tensor, attack: Mapping[str, Any]) -> dict[str, Any]:
    """Return what `evaluate` and `generate` both take. Only a random model is asked for several draws."""
    draws = attack["draws"] if admit(model, images).is_random else 1
    return dict(attack=make_attack(attack), draws=draws, seed=bench.seed)


def make_set(bench: Bench, attack: Mapping[str, Any]) -> None:
    model = bench.load("model")
    clean = bench.sample(attack, model.image_shape)
    labels, options = attackers_labels(model, clean, attack["labels"]), options_of(bench, model, clean.images, attack)
    if options["attack"] == FGSM() and attack["norm"] == "linf" and options["draws"] == 1:
        bench.write_set(AdversarialSet(gradient_signs(model, clean.images, labels), {}))
        return
    eps, norm, clip, scale = attack["eps"], attack["norm"], attack["clip"], bench.scale(attack)
    if options["attack"] is None:
        options |= dict(norm=norm, clip=clip, scale=scale, source=model, keep_images=True)
        outcomes = evaluate(model, clean.images, labels, eps, **options)
        sweep: Any = ((outcome.images, outcome.warnings) for outcome in outcomes)
    else:
        sweep = generate_each(
            model, clean.images, labels, budgets=[Budget(size, norm, clip, scale=scale) for size in eps], **options
        )
    stored, warnings = clean.images.new_empty(len(eps), *clean.images.shape), dict[str, Any]()
    for index, (examples, doubts) in enumerate(tqdm(sweep, desc=bench.folder.name, total=len(eps), unit="eps")):
        stored[index] = examples
        warnings |= {str(eps[index]): doubts} if doubts else {}
    bench.write_set(AdversarialSet(stored, warnings))


def training_signs(bench: Bench, labels: str) -> None:
    """Find FGSM's signs on the training images, from which a denoiser or a retrained classifier learns."""
    model = bench.load("model")
    clean = bench.split("train", model.image_shape)
    bench.write_set(AdversarialSet(gradient_signs(model, clean.images, attackers_labels(model, clean, labels)), {}))


def try_out(bench: Bench, attack: Mapping[str, Any], **_: Any) -> None:
    """A try on one pixel finds what only the attack knows, such as a norm that it lacks. A user's may need images."""
    made, budget = make_attack(attack), Budget(0.1, attack.get("norm", "linf"))
    Budget(0.1, scale=bench.scale(attack)).box(bench.split("test").images)  # which refuses a scale of another shape
    if attack["target"]:
        as_attack(made, targeted=False)
    elif made:
        generate(
            lambda x: torch.cat([x, -x], 1).flatten(1), torch.full((1, 1, 1, 1), 0.5), [1], attack=made, budget=budget
        )


def attackers_labels(model: Model, clean: Split, labels: str) -> Tensor:
    return score(model, clean).predictions if labels == "predicted" else clean.labels
