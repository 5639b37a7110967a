"""`aeshield evaluate`: attack a model on a dataset, and give one row of counts for each budget."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
from PIL import Image
from torch import Tensor

from aeshield.attacks import build_attack
from aeshield.cli.errors import warn
from aeshield.cli.options import AttackChoice, DataChoice, ModelChoice, keywords
from aeshield.cli.results import accuracy, accuracy_cells, dataset_name, with_origin, write_results
from aeshield.cli.subjects import Subject, open_data, open_model
from aeshield.cli.terminal import aside, print_json, print_table
from aeshield.core.budget import Norm
from aeshield.core.outcome import Outcome
from aeshield.core.verdict import NO_CLASS
from aeshield.evaluation import evaluate

_N_EXAMPLES = 8
_LARGEST_EXAMPLE = (96, 96)


def run(
    choice: ModelChoice, data: DataChoice, threat: AttackChoice, *, name: str | None, as_json: bool, out: Path | None
) -> None:
    options = keywords(threat.options, "--attack-option")
    with aside():
        attack = build_attack(threat.name, options)
        subject, test = open_data(data, open_model(choice))
        source = _open_source(threat.source, choice, subject) if threat.source else None
        outcomes = evaluate(
            subject.model,
            test.images,
            test.labels,
            threat.eps,
            attack=attack,
            norm=cast(Norm, threat.norm),
            scale=subject.scale(threat.scale),
            source=source.model if source else None,
            draws=threat.draws,
            seed=threat.seed,
            keep_images=out is not None and out.suffix.lower() == ".json",
        )
    settings = ", ".join(f"{option}={value}" for option, value in sorted(options.items()))
    key = {
        "dataset": dataset_name(data),
        "seed": threat.seed,
        "classifier": name or subject.name,
        "defense": "none",  # whatever defends the model is a part of it
        "threat": "black_box" if source else "adaptive",
        "source": source.name if source else name or subject.name,
        "attack": Path(threat.name).name + (f"({settings})" if settings else ""),
        "norm": threat.norm,
    }
    rows = [key | _row(outcome) for outcome in outcomes]
    attacker = {column: key[column] for column in ("attack", "norm", "seed")}
    attacker |= {"eps": threat.eps, "draws": threat.draws} | ({"source": source.origin} if source else {})
    attacker |= {"scale": threat.scale} if threat.scale else {}
    document = with_origin(rows, subject, data, attacker=attacker)
    for outcome in outcomes:
        for warning in outcome.warnings:
            warn(f"At eps {outcome.eps:g}: {warning}")
    if as_json:
        print_json(document)
    else:
        print_table([_for_reading(row, outcome) for row, outcome in zip(rows, outcomes, strict=True)])
    if out:
        write_results(document | {"examples": _examples(outcomes, test.labels, subject.classes or ())}, out)


def _open_source(name: str, choice: ModelChoice, subject: Subject) -> Subject:
    source = open_model(ModelChoice(name, own=choice.own))
    if source.classes and source.classes != subject.classes:
        raise ValueError(f"--source must have the classes of MODEL, {subject.classes}, got {source.classes}.")
    if source.image_shape and subject.image_shape and source.image_shape != subject.image_shape:
        raise ValueError(f"--source must take the images of MODEL, {subject.image_shape}, got {source.image_shape}.")
    return source


def _row(outcome: Outcome) -> dict[str, Any]:
    shares = accuracy(outcome.correct_accepted, outcome.total)
    return {"eps": outcome.eps, **outcome.counts, **shares, "warnings": list(outcome.warnings)}


def _for_reading(row: dict[str, Any], outcome: Outcome) -> dict[str, object]:
    return {"eps": f"{outcome.eps:g}", **accuracy_cells(row), **outcome.counts}


def _examples(outcomes: Sequence[Outcome], labels: Tensor, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Picture the first images at every budget. Feature vectors, and images that are not grey or RGB, have none."""
    return [
        {
            "eps": outcome.eps,
            "label": classes[int(labels[index])],
            "prediction": None if (answer := int(outcome.predictions[index])) == NO_CLASS else classes[answer],
            "accepted": bool(outcome.accepted[index]),
            "png": _png(image),
        }
        for outcome in outcomes
        if outcome.images is not None and outcome.images.shape[1] in (1, 3) and outcome.images.shape[2] > 1
        for index, image in enumerate(outcome.images[:_N_EXAMPLES])
    ]


def _png(image: Tensor) -> str:
    picture = Image.fromarray((255 * image).round().to(torch.uint8).permute(1, 2, 0).squeeze(2).numpy())
    picture.thumbnail(_LARGEST_EXAMPLE)
    content = io.BytesIO()
    picture.save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()
