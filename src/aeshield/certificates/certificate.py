"""`certify`: prove what can be proved of a model, by the best method that it allows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from aeshield.certificates.prover import Prover
from aeshield.core.budget import UNIT_RANGE, Bounds, Budget, as_scale
from aeshield.core.display import html_table
from aeshield.core.progress import bar
from aeshield.defenses.smoothed import Smoothed
from aeshield.intake.data import Array, as_sizes
from aeshield.intake.job import Job, admit

Method = Literal["semidefinite", "linear", "smoothing"]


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
        proof = Prover(job, budget)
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
