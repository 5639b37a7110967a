"""`certify`: for each image, the nearest of the boundaries between its class and every other."""

import math
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from aeshield.attacks.inputs import check_classes, check_labels, check_pixels, frozen
from aeshield.certificates.boundary import Boundary
from aeshield.certificates.front import split
from aeshield.core.verdict import Predictor, judge

_BATCH_SIZE = 256
_MOST_PIXELS = 4096
# A witness's wrong logit wins by this share of the logits' range, which float32 can still tell from a tie.
_CLEARANCE = 5e-6


@dataclass(frozen=True, eq=False)
class Certificate:
    """No change shorter than its radius alters an image's class. A misclassified image has radius 0."""

    l2: Tensor  # (batch,), exact over all real images, hence a lower bound inside [0, 1]
    linf: Tensor  # (batch,), a lower bound inside [0, 1]
    witness: Tensor  # (batch, …), the nearest misclassified image, which may leave [0, 1]


@torch.no_grad()
def certify(model: Predictor, images: Tensor, labels: Tensor) -> Certificate:
    """Certify images (batch, …) in [0, 1] for a VQC, alone or behind a linear front end."""
    check_labels(images, labels)
    check_pixels(images)
    if (n_pixels := images.shape[1:].numel()) > _MOST_PIXELS:
        raise ValueError(
            f"certify takes at most {_MOST_PIXELS} pixels, got {n_pixels}: its time grows with their cube."
        )
    with frozen(model):
        front, forms = split(model, images)
        verdict = judge(model, images)
    if not verdict.slack.isposinf().all():
        raise ValueError("certify covers a classifier's answer, not a reject rule. Pass the model without it.")
    check_classes(labels, len(forms))
    if not forms.isfinite().all():
        raise ValueError("The VQC's weights are not all finite, so it has no classes to certify.")

    pixels = images.flatten(1).double()
    inputs = pixels if front is None else front(pixels)
    right = verdict.predictions == labels
    depth = _CLEARANCE * inputs.square().sum(dim=1)

    l2, linf = torch.where(right, math.inf, 0.0).double(), right.double()
    witness = pixels.clone()
    for first, second in combinations(range(len(forms)), 2):
        if not (right & ((labels == first) | (labels == second))).any():
            continue
        between = Boundary.of(forms[first] - forms[second], front)
        for boundary, label in ((between, first), (between.reversed(), second)):
            for rows in (right & (labels == label)).nonzero()[:, 0].split(_BATCH_SIZE):
                leads, gradients, slopes = boundary.expand(inputs[rows])
                distances, moves = boundary.nearest(leads, slopes)
                nearer = distances < l2[rows]
                won = rows[nearer]
                l2[won] = distances[nearer]
                witness[won] = pixels[won] + boundary.step_across(slopes[nearer], moves[nearer], depth=depth[won])
                # Both bounds are sound, so the better one counts.
                in_box = boundary.safe_box(leads, gradients, pixels[rows], at_most=linf[rows])
                linf[rows] = torch.maximum(in_box, distances / math.sqrt(pixels.shape[1])).minimum(linf[rows])
    return Certificate(l2=l2.to(images.dtype), linf=linf.to(images.dtype), witness=witness.to(images).view_as(images))
