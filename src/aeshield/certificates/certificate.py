"""`certify`: prove what can be proved of a model, by the best method that it allows."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from aeshield.attacks import APGD
from aeshield.attacks.objective import GOAL_MET, Reading
from aeshield.certificates.boundary import nearest_boundaries
from aeshield.certificates.circuits import Forms
from aeshield.certificates.intervals import check_network, holds_by_intervals, holds_by_lines
from aeshield.certificates.reading import Parts, read_model
from aeshield.certificates.steps import Box, Learning
from aeshield.core.budget import OVERSHOOT, UNIT_RANGE, Bounds, Budget, as_scale, limits, widened
from aeshield.core.display import html_table
from aeshield.core.progress import bar
from aeshield.core.verdict import as_verdict, judge
from aeshield.defenses.smoothed import Smoothed
from aeshield.intake.data import Array, as_sizes
from aeshield.intake.job import Job, admit

Method = Literal["semidefinite", "linear", "smoothing"]

_SCREENING = APGD(steps=10, random_start=False)
_LINES_AT_ONCE = 16


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """What `certify` found. A field that the `method` cannot give is None. A misclassified image has radius 0.

    Attributes:
        method: `semidefinite` for a circuit, `linear` for a network, `smoothing` for a `Smoothed` model.
        correct: (batch,), whether each image is answered correctly and accepted with no attack.
        eps: the budgets that were asked for.
        proved: (len(eps), batch), true where every input within eps in L∞, and inside the bounds, is so too.
        l2: (batch,), the distance to the nearest input of another class. It is exact over all real inputs, and
            so a lower bound inside the bounds.
        witness: (batch, …), that input, which may leave the bounds.
        linf: (batch,), a quick lower bound on that distance in L∞, inside the bounds. `proved` is far tighter.
        smoothed_l2: (batch,), the L2 radius in which a smoothed model's likeliest answer stays right.
        confidence: the chance that one of those radii is true.
    """

    method: Method
    correct: Tensor
    eps: tuple[float, ...] = ()
    proved: Tensor | None = None
    l2: Tensor | None = None
    witness: Tensor | None = None
    linf: Tensor | None = None
    smoothed_l2: Tensor | None = None
    confidence: float | None = None

    @property
    def radii(self) -> dict[str, Tensor]:
        """The radii that there are, by their norm."""
        found = {"l2": self.smoothed_l2 if self.l2 is None else self.l2, "linf": self.linf}
        return {norm: radii for norm, radii in found.items() if radii is not None}

    def _repr_html_(self) -> str | None:
        if self.proved is None:
            return None
        shares = zip(self.eps, self.proved.double().mean(1).tolist(), strict=True)
        known = {"clean": f"{self.correct.double().mean():.1%}", "images": len(self.correct), "method": self.method}
        return html_table([{"eps": f"{eps:g}", "proved": f"{share:.1%}"} | known for eps, share in shares])

    def __repr__(self) -> str:
        shares = () if self.proved is None else zip(self.eps, self.proved.double().mean(1).tolist(), strict=True)
        proved = ", ".join(f"{eps:g}: {share:.4f}" for eps, share in shares)
        head = f"method={self.method!r}, total={len(self.correct)}, clean={self.correct.double().mean():.4f}"
        return f"Certificate({head}{f', proved={{{proved}}}' if proved else ''})"


@torch.no_grad()
def certify(
    model: Any,
    images: Array,
    labels: Array | None = None,
    eps: float | Iterable[float] | None = None,
    *,
    bounds: Bounds = UNIT_RANGE,
    scale: Any = None,
    radii: bool = True,
) -> Certificate:
    """Prove which images (batch, …) no attack can get misclassified or rejected. The arguments are `evaluate`'s.

    A model that cannot be proved raises a ValueError, which names the part that is in the way.

    Args:
        eps: the budgets in L∞ to prove. Without any, the result has radii alone.
        scale: each feature's share of the budget. With one there are no radii.
        radii: whether to find `l2`, `witness` and `linf` too, which only a circuit behind a linear front end has.
    """
    job = admit(model.classifier if type(model) is Smoothed else model, images, labels, bounds)
    sizes = [] if eps is None else [Budget(size).eps for size in as_sizes(eps, job.images)]
    budget = Budget(0, bounds=job.data.bounds or bounds, scale=as_scale(scale, job.data.features))
    if type(model) is Smoothed:
        return _smoothed(model, job, budget, sizes)
    with job.running("certify"):
        proof = _Proof(job, budget)
        found = Certificate("linear" if proof.forms is None else "semidefinite", proof.correct.to(job.images.device))
        if eps is None or (radii and not proof.why_no_radii):
            found = replace(found, **proof.radii())
        if eps is None:
            return found
        rising = sorted(set(sizes))
        with bar("certify", total=len(rising)) as progress:
            proved = proof.proved(rising, progress.update)[[rising.index(size) for size in sizes]]
    return replace(found, eps=tuple(sizes), proved=proved.to(job.images.device))


def three_counts(clean: Tensor, attacked: Tensor, proved: Tensor, *, eps: float) -> dict[str, int]:
    """Count the images (batch,) that are right with no attack, under one, and provably."""
    if (both := (proved & ~attacked).nonzero()[:, 0]).numel():
        raise RuntimeError(
            f"At eps {eps:g}, the images {both[:5].tolist()} are both proved and broken, so neither figure can be "
            "trusted. Either the model changed between its calls, or aeshield has a fault: please report it."
        )
    return dict(total=len(clean), clean=int(clean.sum()), attacked=int(attacked.sum()), proved=int(proved.sum()))


def _smoothed(model: Smoothed, job: Job, budget: Budget, sizes: list[float]) -> Certificate:
    """The job is that of the classifier inside."""
    if budget.scale is not None:
        raise ValueError("Smoothing adds the same noise to every feature, so its radii take no scale.")
    if job.batch_size() == 1:
        raise ValueError(
            "This classifier is random, and may share a draw among a batch. Its votes would then not count."
        )
    options: dict[str, Any] = model.config | {"classifier": job.model}
    with job.running("certify"):
        radii = Smoothed(**options).radii(job.images, job.labels)
    return Certificate("smoothing", radii > 0, tuple(sizes), smoothed_l2=radii, confidence=model.confidence)


class _Proof:
    """A model that has been read, and checked against its real answers. The arithmetic is float64, on the processor."""

    def __init__(self, job: Job, budget: Budget) -> None:
        self._job, self._budget, self._labels = job, budget, job.labels.cpu()
        self._images = widened(job.images)
        self._parts: Parts = read_model(job.model, job.images)
        self._exact = self._images.to("cpu", torch.float64)
        self._low, self._high = (
            torch.as_tensor(side, dtype=torch.float64) for side in limits(budget.bounds, self._exact)
        )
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
        if self.forms is None:
            return "this model has no circuit"
        if self._budget.scale is not None:
            return "for one budget on all features"
        if self._parts.rejects:
            return "this model has a reject rule"
        return "this model's is not linear" if self._parts.network.affine_from else ""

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
        network, margin, labels = self._parts.network, self._parts.margin, self._labels
        found = self.correct.repeat(len(sizes), 1)
        for index, size in enumerate(sizes):
            rows = found[index].nonzero()[:, 0]
            if not self.forms:
                rows = rows[~holds_by_intervals(network, self._box(size).rows(rows), labels[rows], margin)]
            found[index:, rows] &= (unbroken := self._survive(rows, size))
            if not self.forms:
                boxes, rows = self._box(size), rows[unbroken]
                for batch in rows.split(_LINES_AT_ONCE) if len(rows) else ():
                    found[index:, batch] &= holds_by_lines(network, boxes.rows(batch), labels[batch], margin)
                    report(len(batch) / len(rows))
                report(not len(rows))
        if self.forms and found.any():
            return self.forms.hold(list(map(self._box, sizes)), labels, found, lambda part: report(part * len(sizes)))
        return found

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
