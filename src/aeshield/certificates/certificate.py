"""`certify`: for each image, the nearest of the boundaries between its class and every other."""

import copy
import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from aeshield.certificates.boundary import Boundary
from aeshield.certificates.front import Chain, LinearFront, chain_of
from aeshield.core.budget import UNIT_RANGE, Bounds, limits, widened
from aeshield.core.torch_modes import full_precision
from aeshield.core.verdict import Verdict, judge
from aeshield.intake.adapter import Adapter
from aeshield.intake.data import Array
from aeshield.intake.job import Job, admit

_BATCH_SIZE = 256
_MOST_PIXELS = 4096
_MOST_NUMBERS = 2**29  # of the forms, or of the states that they are made from: 4 GiB
# Both are shares of the logits' range. A witness's wrong logit wins by what float32 can still tell from a tie.
_CLEARANCE, _ROUNDING = 5e-6, 1e-4


@dataclass(frozen=True, eq=False)
class Certificate:
    """No change shorter than its radius alters an image's class. A misclassified image has radius 0."""

    l2: Tensor  # (batch,), exact over all real images, hence a lower bound inside the bounds
    linf: Tensor  # (batch,), a lower bound inside the bounds
    witness: Tensor  # (batch, …), the nearest misclassified image, which may leave them


@torch.no_grad()
def certify(model: Any, images: Array, labels: Array | None = None, *, bounds: Bounds = UNIT_RANGE) -> Certificate:
    """Certify images (batch, …) for a VQC, alone or behind a linear front end. The arguments are `evaluate`'s."""
    chain, job = chain_of(model), admit(model, images, labels, bounds)
    images, labels = widened(job.images), job.labels.cpu()
    _check_size(images.shape[1:].numel(), "pixels")
    pixels = images.flatten(1).to("cpu", torch.float64)
    with job.running("certify"):
        front = chain.front(job.model.manner.shape if type(job.model) is Adapter else images.shape[1:])
        forms = _forms(chain, pixels.shape[1] if front is None else len(front.offset), job.n_classes)
        if len(forms) == 1:
            forms = torch.cat([_is_probability(job) * (torch.eye(forms.shape[1]) - forms), forms])
        # The logits' range, as far as rounding goes. From here on, the forms are in that unit.
        span = max(float(torch.linalg.vector_norm(forms, dim=2).max()), abs(getattr(chain.circuit, "logit_scale", 1)))
        _check_forms(forms.div_(span), front, pixels, _answers(job, images) / span, "images")
        labels = torch.where(judge(job.model, images).predictions.cpu() == labels, labels, -1)
        low, high = limits(job.data.bounds or bounds, images.to("cpu", torch.float64))
        box = [torch.as_tensor(side, dtype=torch.float64).flatten() for side in (low, high)]
        l2, linf, witness = (found.to(images) for found in nearest_boundaries(forms, front, pixels, labels, *box))
        witness = witness.view(images.shape)
        _check_forms(
            forms, front, witness.flatten(1).to(pixels), _answers(job, witness) / span, "witnesses", near=pixels
        )
    return Certificate(l2=l2, linf=linf, witness=witness)


def nearest_boundaries(
    forms: Tensor, front: LinearFront | None, pixels: Tensor, labels: Tensor, low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a certificate's fields for float64 pixels (batch, pixels). A misclassified image has the label −1."""
    inputs = pixels if front is None else front(pixels)
    depth = _CLEARANCE * inputs.square().sum(dim=1)
    l2 = torch.where(labels >= 0, math.inf, 0.0).double()
    linf, witness = l2.clamp_max((high - low).max()), pixels.clone()
    for first, second in combinations(range(len(forms)), 2):
        if not ((labels == first) | (labels == second)).any():
            continue
        between = Boundary.of(forms[first] - forms[second], front)
        for boundary, label in ((between, first), (between.reversed(), second)):
            for rows in (labels == label).nonzero()[:, 0].split(_BATCH_SIZE):
                leads, gradients, slopes = boundary.expand(inputs[rows])
                distances, moves = boundary.nearest(leads, slopes)
                nearer = distances < l2[rows]
                won = rows[nearer]
                l2[won] = distances[nearer]
                witness[won] = pixels[won] + boundary.step_across(slopes[nearer], moves[nearer], depth=depth[won])
                # Both bounds are sound, so the better one counts. With no bounds, L∞ reaches no farther than L2.
                at_most = torch.where(linf[rows].isfinite(), linf[rows], distances)
                room = (pixels[rows] - low).clamp_min(0), (high - pixels[rows]).clamp_min(0)
                in_box = boundary.safe_box(leads, gradients, *room, at_most=at_most)
                linf[rows] = torch.maximum(in_box, distances / math.sqrt(pixels.shape[1])).minimum(linf[rows])
    return l2, linf, witness


def _forms(chain: Chain, width: int, n_classes: int) -> Tensor:
    """Return the circuit's forms (outputs, width, width), worked out on the processor."""
    circuit = copy.deepcopy(chain.circuit).cpu()
    _check_size(width, "values in the circuit's input")
    if (count := width * max(n_classes * width, 2 * 2**circuit.n_qubits)) > _MOST_NUMBERS:
        raise ValueError(
            f"Certifying {width} values on {circuit.n_qubits} qubits, for {n_classes} classes, would need "
            f"{count / 2**27:.0f} GiB, and the limit is {_MOST_NUMBERS / 2**27:.0f}. Use fewer of one of them."
        )
    with full_precision(torch.empty(0)):
        forms = circuit.quadratic_forms(width)
    if not forms.isfinite().all():
        raise ValueError("The VQC's weights are not all finite, so it has no classes to certify.")
    return forms


def _answers(job: Job, images: Tensor) -> Tensor:
    """Return the model's scores on its own scale, which an adapter may change."""
    model: Any = job.model

    def ask(batch: Tensor) -> Tensor | Verdict:
        if type(model) is not Adapter:
            return model(batch)
        scores = model.manner.ask(model.model, batch).logits
        return torch.cat([_is_probability(job) * (1 - scores), scores], dim=1) if scores.shape[1] == 1 else scores

    return judge(ask, images).logits.to("cpu", torch.float64)


def _is_probability(job: Job) -> bool:
    """A single score is class 1's. Class 0 then has the rest of 1 if it is a probability, and else 0."""
    return type(job.model) is Adapter and job.model.manner.scale == "probabilities"


def _check_forms(
    forms: Tensor, front: LinearFront | None, pixels: Tensor, answers: Tensor, what: str, *, near: Tensor | None = None
) -> None:
    """Refuse forms that do not give the model's real answers. Close to the origin, those are rounding alone."""
    inputs, references = (each if front is None else front(each) for each in (pixels, pixels if near is None else near))
    squares = inputs.square().sum(dim=1, keepdim=True)
    expected = torch.stack([((inputs @ form) * inputs).sum(dim=1) for form in forms], dim=1)
    errors = (expected - answers * squares).abs().where(squares > 0, 0)
    scale = torch.maximum(squares, references.square().sum(dim=1, keepdim=True))
    if not (errors <= _ROUNDING * scale).all():
        raise ValueError(
            f"On the {what}, the model's answers are {(errors / scale).nan_to_num().max():.2g} of their range off its "
            "quadratic forms, so a certificate would be for another function. Certify it in float32 or float64, "
            "outside autocast, and after torch.set_float32_matmul_precision('highest'); or use evaluate."
        )


def _check_size(count: int, what: str) -> None:
    if count > _MOST_PIXELS:
        raise ValueError(f"certify takes at most {_MOST_PIXELS} {what}, got {count}: its time grows with their cube.")
