"""Score a defense on examples whose attacker did not know it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from aeshield.core.budget import Budget
from aeshield.core.model import Model
from aeshield.core.outcome import Outcome
from aeshield.datasets.store import Split
from aeshield.defenses.reject import Reject, measure
from aeshield.evaluation.scoring import score, tally
from aeshield.intake.job import admit
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.records import Records
from aeshield.pipeline.work.signs import step_by_signs

Settings = Mapping[str, Any]


def score_clean(bench: Bench, row: Settings, has_row: bool) -> None:
    model, records = bench.load("model"), Records(bench, **row)
    clean = bench.split("test", model.image_shape)
    outcome = judged(records, model, clean, eps=0.0, with_curves=True)
    if has_row:
        records.add_outcome(outcome)
    records.add_size(model, clean.images)
    records.write()


def score_set(bench: Bench, row: Settings, attack: Settings) -> None:
    model, records = bench.load("model"), Records(bench, **row)
    clean = bench.sample(attack, model.image_shape)
    records.add_outcome(before := score(model, clean))
    for eps, images, warnings in unpack_set(bench, "examples", attack, clean.images):
        after = judged(records, model, Split(images, clean.labels), eps=eps)
        records.add_outcome(after, *warnings, eps=eps)
        if row["defense"] == "none":
            spoiled = int((before.correct & before.accepted & ~after.correct).sum())
            records.add(
                "transfer",
                parameters=model.n_parameters,
                eps=eps,
                right_before=before.correct_accepted,
                spoiled=spoiled,
            )
        if row["threat"] == "semi_white" and eps == attack["eps"][len(attack["eps"]) // 2]:
            records.add_pictures(model, clean.images, images, eps=eps)
    records.write()


def judged(records: Records, model: Model, images: Split, *, eps: float | None, with_curves: bool = False) -> Outcome:
    """Score a defense, and record what its reject rule saw."""
    if not isinstance(model, Reject):
        return score(model, images)
    job = admit(model, images, bounds=None)
    with job.running():
        signals = measure(model.defense, job.images, batch_size=job.batch_size())
    outcome = tally(model.decide(signals), job.labels, eps=0.0)
    records.add_confidence(signals, model.threshold, eps=eps)
    if with_curves:
        records.add_threshold_curves(outcome, eps=eps)
    return outcome


def unpack_set(
    bench: Bench, role: str, attack: Settings, clean: Tensor
) -> Iterator[tuple[float, Tensor, Sequence[str]]]:
    """Yield each eps of a set, with its examples of `clean` and its warnings.

    From a source of another size, the change to each image is resized, and then held to the budget.
    """
    stored, warnings = bench.read_set(role)
    own = bench.sample(attack, stored.shape[-3:]).images  # type: ignore[arg-type]
    for index, eps in enumerate(attack["eps"]):
        budget = Budget(eps, attack["norm"], attack["clip"], scale=bench.scale(attack))
        images = (
            stored[index, : len(own)] if stored.is_floating_point() else step_by_signs(own, stored[: len(own)], budget)
        )
        if images.shape != clean.shape:
            change = interpolate(images - own, clean.shape[2:], mode="nearest-exact")
            images = budget.project(clean + change, around=clean)
        yield eps, images, warnings.get(str(eps), ())


def score_mixed(bench: Bench, row: Settings, attacks: Mapping[str, Settings], clean_fraction: float) -> None:
    model, records = bench.load("model"), Records(bench, **row)
    clean = bench.sample(next(iter(attacks.values())), model.image_shape)
    mixed = clean.images.clone()
    hands = iter(deal(len(clean), sum(len(attack["eps"]) for attack in attacks.values()), clean_fraction, bench.seed))
    for name, attack in attacks.items():
        for (_, images, _), rows in zip(unpack_set(bench, f"set:{name}", attack, clean.images), hands, strict=False):
            mixed[rows] = images[rows]
    records.add_outcome(judged(records, model, Split(mixed, clean.labels), eps=None, with_curves=True), eps=None)
    records.write()


def deal(count: int, n_hands: int, clean_fraction: float, seed: int) -> tuple[Tensor, ...]:
    """Deal the images that do not stay clean into equal hands, at random."""
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    return order[round(clean_fraction * count) :].tensor_split(n_hands)
