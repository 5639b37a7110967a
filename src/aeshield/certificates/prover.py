"""Check a model that has been read against its real answers, and go from cheap bounds to dear ones."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from aeshield.attacks import APGD
from aeshield.attacks.objective import GOAL_MET, Reading
from aeshield.certificates.boundary import nearest_boundaries
from aeshield.certificates.circuits import Forms
from aeshield.certificates.intervals import check_network, holds_by_intervals, holds_by_lines
from aeshield.certificates.reading import Parts, read_model
from aeshield.certificates.steps import Box, Learning
from aeshield.core.budget import OVERSHOOT, Budget, limits, widened
from aeshield.core.verdict import as_verdict, judge
from aeshield.intake.job import Job

_SCREENING = APGD(steps=10, random_start=False)
_LINES_AT_ONCE = 16


class Prover:
    """The proofs of one model on some images. Their arithmetic is float64, on the processor."""

    def __init__(self, job: Job, budget: Budget) -> None:
        self._job, self._budget, self._labels = job, budget, job.labels.cpu()
        self._images = widened(job.images)
        self._parts: Parts = read_model(job.model, job.images)
        self._exact = self._images.to("cpu", torch.float64)
        sides = limits(budget.bounds, self._exact)
        self._low, self._high = (torch.as_tensor(side, dtype=torch.float64) for side in sides)
        self.forms = None if self._parts.circuit is None else Forms(self._parts, job.n_classes)
        if job.is_random or any(isinstance(node.step, Learning) for node in self._parts.network.nodes):
            raise ValueError(
                "A proof needs an answer that depends on the image alone. This model's is random, or it has a "
                "BatchNorm that takes the batch's statistics. Use evaluate."
            )
        if self.forms:
            # Moved a hair, since black and white pixels may lie right on a jump of the front end.
            near = self._images.lerp(self._images.mean(), 1e-4) if self._parts.network.affine_from else self._images
            self.forms.check_(near, self._scores(near), "images")
        else:
            check_network(self._parts.network, self._exact, self._scores(self._images))
        verdict = judge(job.model, self._images)
        self.correct = ((verdict.predictions == job.labels) & verdict.accepted).cpu()

    @property
    def why_no_radii(self) -> str:
        reasons = {
            "this model has no circuit": self.forms is None,
            "this model's is not linear": self._parts.network.affine_from,
            "this model has a reject rule": self._parts.rejects,
            "they take no scale": self._budget.scale is not None,
        }
        return next(filter(reasons.get, reasons), "")

    def radii(self) -> dict[str, Any]:
        if self.why_no_radii or not self.forms:
            raise ValueError(
                f"Exact radii are for a circuit alone or behind a linear front end, and {self.why_no_radii}. "
                "Give eps=[…] to certify it at those budgets."
            )
        labels, box = self._labels.where(self.correct, -1), (self._low.flatten(), self._high.flatten())
        found = nearest_boundaries(self.forms.matrices, self.forms.front(), self._exact.flatten(1), labels, *box)
        l2, linf, witness = (each.to(self._images) for each in found)
        witness = witness.view(self._images.shape)
        self.forms.check_(witness, self._scores(witness), "witnesses", near=self._exact)
        return dict(l2=l2, linf=linf, witness=witness)

    def proved(self, sizes: list[float], report: Callable[[float], object]) -> Tensor:
        """Go through growing budgets. An image that fails at one is not tried at the next."""
        found = self.correct.repeat(len(sizes), 1)
        for index, size in enumerate(sizes):
            rows = found[index].nonzero()[:, 0]
            found[index:, rows] &= self._survive(rows, size) if self.forms else self._network_holds(rows, size, report)
        if self.forms and found.any():
            boxes = list(map(self._box, sizes))
            return self.forms.hold(boxes, self._labels, found, lambda part: report(part * len(sizes)))
        return found

    def _network_holds(self, rows: Tensor, size: float, report: Callable[[float], object]) -> Tensor:
        network, margin = self._parts.network, self._parts.margin
        boxes, labels = self._box(size).rows(rows), self._labels[rows]
        holds = holds_by_intervals(network, boxes, labels, margin)
        left = (~holds).nonzero()[:, 0]
        left = left[self._survive(rows[left], size)]
        for batch in left.split(_LINES_AT_ONCE) if len(left) else ():
            holds[batch] = holds_by_lines(network, boxes.rows(batch), labels[batch], margin)
            report(len(batch) / len(left))
        report(not len(left))
        return holds

    def _box(self, size: float) -> Box:
        """An attack's examples may lie a hair outside their budget, by rounding."""
        reach = self._budget.scaled(torch.full_like(self._exact, size * (1 + OVERSHOOT)))
        low, high = (self._exact - reach).clamp_min(self._low), (self._exact + reach).clamp_max(self._high)
        # Images, and bounds in float32, may lie a hair outside the bounds too.
        low, high = (torch.minimum(low, low.float().double()), torch.maximum(high, high.float().double()))
        return Box.between(low.minimum(self._exact), high.maximum(self._exact))

    def _survive(self, rows: Tensor, size: float) -> Tensor:
        """A short attack finds most of the images that no bound could prove, for a small part of its time."""
        model, labels = self._job.model, self._job.labels[rows]

        def objective(points: Tensor, some: Tensor) -> Reading:
            logits, classes = as_verdict(model(points)).logits, labels[some, None]
            lead = logits.scatter(1, classes, -math.inf).amax(1) - logits.gather(1, classes)[:, 0]
            is_broken = lead.detach() > -self._parts.margin
            return Reading(lead.detach().double() + (GOAL_MET + self._parts.margin) * is_broken, lead, is_broken)

        if not (size and len(rows)):
            return torch.ones(len(rows), dtype=torch.bool)
        verdict = judge(model, _SCREENING(objective, self._images[rows], replace(self._budget, eps=size)))
        return ((verdict.predictions == labels) & verdict.accepted).cpu()

    def _scores(self, images: Tensor) -> Tensor:
        """Return the model's logits on the scale of its own scores, which an adapter may change."""
        logits = judge(self._job.model, images).logits.to("cpu", torch.float64)
        return logits.exp() if self._parts.gives_probabilities else logits
