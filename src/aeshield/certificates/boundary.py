"""The distance from images to the boundary between two classes, where a quadratic form changes sign."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import torch
from torch import Tensor

_LOG_GAP_RANGE = (-30.0, 30.0)
_L2_HALVINGS = 30
_LINF_HALVINGS = 14
_BATCH_SIZE = 256
_CLEARANCE = 5e-6  # of the logits' range: a witness's wrong logit wins by what float32 can still tell from a tie


@dataclass(frozen=True)
class LinearFront:
    """The float64 map from pixels x to x @ basis @ gains + offset.

    The columns of `basis` (pixels, rank) are orthonormal, and span every move of the image that the VQC can see.
    """

    basis: Tensor
    gains: Tensor
    offset: Tensor

    def __call__(self, pixels: Tensor) -> Tensor:
        return pixels @ self.basis @ self.gains + self.offset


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


def worst_change(gradients: Tensor, down: Tensor, up: Tensor, least_curvature: float) -> Tensor:
    """Bound the change (batch,) of a lead from below, when each pixel may go this far `down` and `up`.

    With the least curvature in place of the form, the pixels separate, and each does most harm at one end.
    """
    curvature = min(least_curvature, 0.0)
    return torch.minimum(down * (curvature * down - gradients), up * (curvature * up + gradients)).sum(dim=1)


@dataclass(frozen=True)
class Boundary:
    """One class leads another by zᵀ form z at the VQC's input z; all in float64.

    Moving an image by directions @ v changes that lead by 2 slopes · v + curvatures · v².
    """

    form: Tensor  # (inputs, inputs)
    front: LinearFront | None
    curvatures: Tensor  # (rank,), rising
    directions: Tensor  # (pixels, rank), orthonormal columns

    @classmethod
    def of(cls, form: Tensor, front: LinearFront | None) -> Self:
        """Diagonalise the form as the pixels see it."""
        if front is None:
            return cls(form, front, *torch.linalg.eigh(form))
        curvatures, axes = torch.linalg.eigh(front.gains @ form @ front.gains.T)
        return cls(form, front, curvatures, front.basis @ axes)

    def reversed(self) -> Self:
        """Return the same boundary as the other class sees it."""
        return type(self)(-self.form, self.front, -self.curvatures.flip(0), self.directions.flip(1))

    def expand(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the leads (batch,) at `inputs`, their gradients (batch, pixels) and their slopes (batch, rank)."""
        halves = inputs @ self.form
        leads = (halves * inputs).sum(dim=1)
        if self.front is not None:
            halves = halves @ self.front.gains.T @ self.front.basis.T
        return leads, 2 * halves, halves @ self.directions

    def nearest(self, leads: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the L2 distances (batch,) at which the leads vanish, and the moves v (batch, rank) there.

        This is a trust-region problem. Its solution is v = −slopes / (t + curvatures) for the t above the pole,
        max(0, −curvatures[0]), at which no lead is left. The lead left rises with t, so bisection finds that t.
        """
        scale = float(self.curvatures.abs().max()) or 1.0
        pole = max(0.0, -float(self.curvatures[0]))
        shifted, squares = self.curvatures + pole, slopes.square()

        def lead_left(gap: Tensor) -> Tensor:
            weights = (shifted + gap[:, None]).reciprocal_()
            terms = squares * weights
            return leads - terms.sum(dim=1) - (gap + pole) * terms.mul_(weights).sum(dim=1)

        low, high = (torch.full_like(leads, bound) for bound in _LOG_GAP_RANGE)
        for _ in range(_L2_HALVINGS):
            middle = (low + high) / 2
            short = lead_left(scale * middle.exp()) > 0
            low, high = torch.where(short, low, middle), torch.where(short, middle, high)
        gap = scale * high.exp()
        moves, left = -slopes / (shifted + gap[:, None]), lead_left(gap).clamp_min(0)
        lengths = moves.square().sum(dim=1)
        if pole <= 1e-12 * scale:
            # The form never turns negative here. At best the lead dies at a tie, such as the origin.
            return torch.where(left > 1e-6 * leads.abs(), math.inf, lengths.sqrt()), moves

        # The hard case: the image has no slope along the most negative curvature, so some lead is left even at the
        # pole. It is spent along that direction. Otherwise `left` is all but 0, and so is this step.
        slope = slopes[:, 0] - pole * moves[:, 0]
        root = (slope.square() + pole * left).sqrt()
        moves[:, 0] -= torch.where(left > 0, left / (slope + root.copysign(slope)), 0)
        # The Lagrangian dual, a lower bound at any t: an inexact root cannot overstate the distance.
        return (lengths + left / (gap + pole)).sqrt(), moves

    def step_across(self, slopes: Tensor, moves: Tensor, *, depth: Tensor) -> Tensor:
        """Lengthen moves that end on the boundary until the lead is −depth; return them in pixels (batch, pixels)."""
        fall = -2 * ((slopes + self.curvatures * moves) * moves).sum(dim=1)
        # Where the lead only touches 0, as at the origin, there is no other side to step to.
        crosses = depth * (self.curvatures.abs() * moves.square()).sum(dim=1) < fall.square()
        stretch = torch.where(crosses, depth / fall, 0)
        return (moves * (1 + stretch[:, None])) @ self.directions.T

    def _holds_in_box(self, leads: Tensor, gradients: Tensor, below: Tensor, above: Tensor, eps: Tensor) -> Tensor:
        """Tell whether each lead provably outlasts every change of up to eps (batch,) a pixel, in the room it has."""
        down, up = torch.minimum(below, eps[:, None]), torch.minimum(above, eps[:, None])
        return leads + worst_change(gradients, down, up, float(self.curvatures[0])) > 0

    def safe_box(self, leads: Tensor, gradients: Tensor, below: Tensor, above: Tensor, *, at_most: Tensor) -> Tensor:
        """Return the largest eps (batch,), up to `at_most`, that `_holds_in_box` proves."""
        bounds = at_most.clone()
        rows = ~self._holds_in_box(leads, gradients, below, above, at_most)
        leads, gradients, below, above, high = (each[rows] for each in (leads, gradients, below, above, at_most))
        low = torch.zeros_like(high)
        for _ in range(_LINF_HALVINGS):
            middle = (low + high) / 2
            holds = self._holds_in_box(leads, gradients, below, above, middle)
            low, high = torch.where(holds, middle, low), torch.where(holds, high, middle)
        bounds[rows] = low
        return bounds
