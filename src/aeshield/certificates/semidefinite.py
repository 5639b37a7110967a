"""Prove that a quadratic form stays positive over a box, by the dual of its semidefinite relaxation.

Let the lead at the box's centre be f, and after a move d let it be f + 2 g·d + dᵀ A d. For any multipliers m ≥ 0 with
which A + diag(m) is positive definite, no move with |d| ≤ r takes the lead below f − Σ m r² − gᵀ (A + diag(m))⁻¹ g.
So the search for m may be rough, and in float32. Only that last formula needs float64.
"""

from functools import cached_property

import torch
from torch import Tensor

from aeshield.certificates.boundary import LinearFront, worst_change
from aeshield.certificates.steps import Box
from aeshield.core.layers import matmul

_RANK = 6  # of the relaxation's solution, as far as the search follows it (Burer and Monteiro)
_ROUNDS = (25, 50, 100, 300)  # steps of the search before each try at a proof
_MOMENTUM = 0.75
_SPENT = 0.6  # the share of the spare lead that goes into making the matrix definite
_NARROW = 256


class Lead:
    """One class leads another by zᵀ form z at the circuit's input z, which the `front` makes of a point in the box."""

    def __init__(self, form: Tensor, front: LinearFront | None) -> None:
        self._form, self._front = form, front
        # A = basis core basisᵀ. A narrow front end keeps its basis, and all matrices are then of its width.
        self._basis: Tensor | None = None
        self._core = form if front is None else front.gains @ form @ front.gains.T
        if front is not None and len(self._core) <= _NARROW:
            self._basis = front.basis
        elif front is not None:
            self._core = front.basis @ self._core @ front.basis.T

    def stays_above(self, floors: Tensor, boxes: Box) -> Tensor:
        """Tell for each float64 box (batch, n) whether the lead provably stays above its floor (batch,)."""
        leads, slopes = self._expand(boxes.centre)
        spare, radius, basis = leads - floors, boxes.radius, self._basis
        halves = slopes if basis is None else slopes @ basis.T
        proved = spare + worst_change(2 * halves, radius, radius, self._curvatures[0]) > 0
        rows = (~proved & (spare > 0)).nonzero()[:, 0]
        noise = torch.randn(_RANK, radius.shape[1], generator=torch.Generator().manual_seed(0))
        moves = (0.1 * noise * radius[rows, None]).float()
        for steps in _ROUNDS:
            if not len(rows):
                break
            moves, pulls = self._descend(moves, halves[rows].float(), radius[rows].float(), steps)
            relaxed = spare[rows] + (pulls * moves).sum((1, 2)) + (halves[rows] * moves[:, 0]).sum(1)
            # Where the relaxation itself falls to the floor, no multipliers can help.
            rows, moves, pulls, relaxed = (each[relaxed > 0] for each in (rows, moves, pulls, relaxed))
            multipliers = _multipliers(pulls.double(), radius[rows], _SPENT * relaxed)
            costs = (multipliers * radius[rows].square()).sum(1) + self._through_inverse(multipliers, slopes[rows])
            proved[rows] = found = spare[rows] > costs
            rows, moves = rows[~found], moves[~found]
        return proved

    @cached_property
    def _curvatures(self) -> tuple[float, float]:
        least, most = torch.linalg.eigvalsh(self._core).aminmax()
        return float(least), max(float(most), -0.1 * float(least), 1e-30)

    def _expand(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return f (batch,), and g in the core's coordinates."""
        if (front := self._front) is None:
            return ((slopes := points @ self._form) * points).sum(1), slopes
        halves = (inputs := front(points)) @ self._form
        slopes = halves @ front.gains.T
        return (halves * inputs).sum(1), slopes @ front.basis.T if self._basis is None else slopes

    def _descend(self, moves: Tensor, halves: Tensor, radius: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Lower 2 g·d₀ + Σ dⱼᵀ A dⱼ over moves (batch, rank, n) with Σ dⱼ² ≤ r². Return them, and half the gradient."""
        scale = self._curvatures[1]
        core, halves = (self._core / scale).float(), halves / scale
        basis = None if self._basis is None else self._basis.float().contiguous()

        def pull(moves: Tensor) -> Tensor:
            rows = moves.flatten(0, 1)
            pulls = matmul(rows, core) if basis is None else matmul(matmul(rows, basis) @ core, basis.T)
            pulls = pulls.view_as(moves)
            pulls[:, 0] += halves
            return pulls

        ahead = moves
        for _ in range(steps):
            lower = ahead - pull(ahead)
            lower *= (radius / lower.square().sum(1).sqrt_().clamp_min_(1e-30)).clamp_max_(1)[:, None]
            ahead, moves = moves.lerp(lower, 1 + _MOMENTUM), lower
        return moves, scale * pull(moves)

    def _through_inverse(self, multipliers: Tensor, slopes: Tensor) -> Tensor:
        """Return gᵀ (A + diag(m))⁻¹ g (batch,), or infinity. Only values with a multiplier can move."""
        if self._basis is None:
            found = slopes.new_empty(len(slopes))
            for row, (each, slope) in enumerate(zip(multipliers, slopes, strict=True)):
                free = each.nonzero()[:, 0]
                matrix = self._core.clone() if len(free) == len(each) else self._core[free][:, free]
                matrix.diagonal().add_(each[free])
                found[row] = _inverse_form(matrix, slope[free])
            return found
        # With basisᵀ diag(1 / m) basis = L Lᵀ, it is bᵀ (I + Lᵀ core L)⁻¹ b for b = Lᵀ g. A larger L Lᵀ is safe.
        gram = (self._basis.T * multipliers.reciprocal().nan_to_num(0.0, 0.0)[:, None]) @ self._basis
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal += 1e-11 * diagonal.sum(1, keepdim=True) + 1e-100
        factor, failed = torch.linalg.cholesky_ex(gram)
        matrix = factor.mT @ self._core @ factor + torch.eye(len(self._core))
        return _inverse_form(matrix, (slopes[:, None] @ factor)[:, 0]).masked_fill(failed > 0, torch.inf)


def _multipliers(pulls: Tensor, radius: Tensor, spent: Tensor) -> Tensor:
    """At the relaxation's optimum m d = −pull. Raise those multipliers until Σ m r² has grown by `spent` (batch,)."""
    costs, areas = torch.linalg.vector_norm(pulls, dim=1) * radius, radius.square()
    shares = sum(each / each.sum(1, keepdim=True).clamp_min(1e-300) for each in (costs, areas)) / 2
    return ((costs + spent[:, None] * shares) / areas).where(radius > 0, 0)


def _inverse_form(matrix: Tensor, vector: Tensor) -> Tensor:
    """Return vectorᵀ matrix⁻¹ vector where the matrix is positive definite, and else infinity."""
    factor, failed = torch.linalg.cholesky_ex(matrix.mT)  # which is laid out as LAPACK wants it
    solved = torch.linalg.solve_triangular(factor, vector[..., None], upper=False)
    return solved.square().sum((-2, -1)).masked_fill(failed > 0, torch.inf)
