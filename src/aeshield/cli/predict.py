"""`aeshield predict`: a model's answer for each picture or row."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from aeshield.cli.options import ModelChoice
from aeshield.cli.subjects import open_model
from aeshield.cli.terminal import aside, clock, print_json, print_table, progress
from aeshield.core.verdict import NO_CLASS, Verdict
from aeshield.datasets.inputs import read_inputs

_BATCH_SIZE = 2000


def run(choice: ModelChoice, files: Sequence[Path], *, as_json: bool, encoding: str | None) -> None:
    with aside():
        subject = open_model(choice)
        if not subject.image_shape:
            raise ValueError(f"{choice.name} has no image_shape. Say what it takes, as in --shape 1,28,28.")
        with clock("reading"):
            images, inputs = read_inputs(files, subject.image_shape, subject.preprocessing, encoding=encoding)
        batches = [subject.judge(batch) for batch in progress(images.split(_BATCH_SIZE), unit="batch")]
    verdict = Verdict(*map(torch.cat, zip(*batches, strict=True)))
    answers = _answers(inputs, verdict, subject.class_names(verdict.logits.shape[1]))
    if as_json:
        print_json(answers)
    else:
        print_table([_for_reading(answer) for answer in answers])


def _answers(inputs: Sequence[str], verdict: Verdict, classes: Sequence[str]) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity. Logits of NaN give no label, and a model that never rejects has no slack."""
    confidences = verdict.logits.double().nan_to_num(math.nan).softmax(dim=1).amax(dim=1)
    columns = [column.tolist() for column in (verdict.predictions, confidences, verdict.accepted, verdict.slack)]
    return [
        {
            "file": name,
            "label": None if index == NO_CLASS else classes[index],
            "confidence": confidence if math.isfinite(confidence) else None,
            "accepted": accepted and index != NO_CLASS,
            "slack": slack if math.isfinite(slack) else None,
        }
        for name, index, confidence, accepted, slack in zip(inputs, *columns, strict=True)
    ]


def _for_reading(answer: dict[str, Any]) -> dict[str, object]:
    return {
        "file": answer["file"],
        "label": "(none)" if answer["label"] is None else answer["label"],
        "confidence": "" if answer["confidence"] is None else f"{answer['confidence']:.3f}",
        "verdict": "accepted" if answer["accepted"] else "rejected",
    }
