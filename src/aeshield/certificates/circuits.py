"""A model that ends in an amplitude-encoded circuit, as the quadratic forms of its logits."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from aeshield.certificates.boundary import LinearFront
from aeshield.certificates.intervals import Bounded, in_batches
from aeshield.certificates.reading import Parts
from aeshield.certificates.semidefinite import Lead
from aeshield.certificates.steps import Affine, Box
from aeshield.core.torch_modes import full_precision

_MOST_PIXELS = 4096
_MOST_NUMBERS = 2**29  # of the forms, or of the states that they are made from: 4 GiB
_BATCH_NUMBERS = 2**17
# A circuit's logit may be off by this share of the logits' range, or by ten times the most that it was seen to be.
_ROUNDING = 1e-4
_FIXED = 1e-4  # a value whose radius is under this share of the largest only has a rounding error


class Forms:
    """Logit c is `span` × zᵀ `matrices`[c] z / zᵀz at the circuit's input z."""

    def __init__(self, parts: Parts, n_classes: int) -> None:
        self._network, self._margin, self._rounding = parts.network, parts.margin, _ROUNDING
        nodes = self._network.nodes
        forms = _forms(parts.circuit, nodes[-1].shape.numel(), n_classes)
        scale = abs(getattr(parts.circuit, "logit_scale", 1))  # the logits' range, as far as rounding goes
        for weight, bias in parts.heads:
            forms, scale = _through(forms, weight, bias), scale * float(weight.norm(dim=1).max())
        forms = _through(forms, *parts.two_classes) if len(forms) == 1 else forms
        self.span = max(float(torch.linalg.vector_norm(forms, dim=2).max()), scale)
        self.matrices = forms.div_(self.span)
        # Intervals lose nothing on a step that takes each value alone, so the form's box is the one after those.
        self._start = self._network.affine_from
        while self._start < self._network.last and not nodes[self._start + 1].step.mixes:
            self._start += 1

    def front(self, start: int = 0) -> LinearFront | None:
        """Read off the matrix of the steps after a node, which must be affine. It is None if they change nothing."""
        shape = self._network.nodes[start].shape
        _check_size(shape.numel(), "pixels")
        identity = torch.eye(shape.numel(), dtype=torch.float64)
        outputs = torch.cat([0 * identity[:1], identity]).view(-1, *shape)
        for step in self._steps_after(start):
            outputs = step(outputs)
        outputs = outputs.flatten(1)
        offset, matrix = outputs[0], outputs[1:] - outputs[0]
        if torch.equal(matrix, identity) and not offset.any():
            return None
        basis, gains = torch.linalg.qr(matrix)
        return LinearFront(basis, gains, offset)

    def check_(self, images: Tensor, answers: Tensor, what: str, *, near: Tensor | None = None) -> None:
        """Refuse forms that do not give the model's real answers. Close to the origin, those are rounding alone."""
        inputs, references = (self._inputs(each) for each in (images, images if near is None else near))
        squares = inputs.square().sum(dim=1, keepdim=True)
        expected = torch.stack([((inputs @ form) * inputs).sum(dim=1) for form in self.matrices], dim=1)
        errors = (expected - answers / self.span * squares).abs().where(squares > 0, 0)
        scale = torch.maximum(squares, references.square().sum(dim=1, keepdim=True))
        worst = max((errors / scale).where(scale > 0, 0).nan_to_num(1.0).flatten().tolist(), default=0.0)
        if worst > _ROUNDING:
            raise ValueError(
                f"On the {what}, the model's answers are {worst:.2g} of their range off its quadratic forms, so a "
                "certificate would be for another function. Certify it in float32 or float64, outside autocast, and "
                "after torch.set_float32_matmul_precision('highest'); or use evaluate."
            )
        self._rounding = max(self._rounding, 10 * worst) if near is None else self._rounding

    def hold(self, boxes: list[Box], labels: Tensor, open_: Tensor, report: Callable[[float], object]) -> Tensor:
        """Tell which images that are `open_` (budgets, batch) keep their label in each of their growing boxes."""
        parts = [self._before_the_form(each) for each in boxes]
        holds = open_ & torch.stack([floors.isfinite() for _, floors in parts])
        width, threshold = self.matrices.shape[1], self._margin / self.span + 2 * self._rounding
        pairs = [(label, rival) for label in labels.unique().tolist() for rival in range(len(self.matrices))]
        for label, rival in pairs:
            if label != rival and holds[:, labels == label].any():
                form = self.matrices[label] - self.matrices[rival] - threshold * torch.eye(width, dtype=torch.float64)
                lead = Lead(form, self._front)
                for index, (box, floors) in enumerate(parts):
                    chosen = (holds[index] & (labels == label)).nonzero()[:, 0]
                    for rows in chosen.split(max(_BATCH_NUMBERS // box.centre.shape[1], 1)):
                        holds[index:, rows] &= lead.stays_above(floors[rows], box.rows(rows))
            report(1 / len(pairs))
        return holds

    @cached_property
    def _front(self) -> LinearFront | None:
        return self.front(self._start)

    @cached_property
    def _swing(self) -> float:
        """The most by which two classes' difference of logits can vary, over all inputs."""
        ends = [torch.linalg.eigvalsh(form).aminmax() for form in self.matrices]
        return 2 * max(float(most - least) for least, most in ends)

    def _before_the_form(self, images: Box) -> tuple[Box, Tensor]:
        """Return flat boxes for the front end, and the floors (batch,) by which a lead must outdo its rounding.

        An error e turns z by an angle whose sine is at most |e| / |z|, and so changes a lead by swing × |e| |z|.
        """
        found = []
        for rows in in_batches(self._network, len(images.centre)):
            bounded = Bounded.of(self._network, images.rows(rows))
            centre, radius = bounded.boxes[self._start]
            largest = radius.flatten(1).amax(1).view(-1, *[1] * (radius.ndim - 1))
            error = fixed = radius.where(radius < _FIXED * largest, 0)
            for step, more in zip(self._steps_after(self._start), bounded.errors[self._start + 1 :], strict=True):
                error = step.spread(error) + (0 if more is None else more)
            length, error = (
                torch.linalg.vector_norm(each.flatten(1), dim=1) for each in (bounded.boxes[-1].size, error)
            )
            floors = length * (1e-10 * length + (self._swing * error if error.any() else 0))
            found.append((centre.flatten(1), (radius - fixed).flatten(1), floors.where(bounded.is_finite, torch.inf)))
        centre, radius, floors = map(torch.cat, zip(*found, strict=True))
        return Box(centre, radius), floors

    def _inputs(self, images: Tensor) -> Tensor:
        """Return what the circuit gets. Where rounding may take a pixel to either side of a jump, it is left out."""
        found = [self.matrices[0, :0]]
        for rows in in_batches(self._network, len(images)):
            point = Box(batch := images[rows].to("cpu", torch.float64), torch.zeros_like(batch))
            centre, radius = Bounded.of(self._network, point, rounding=False).boxes[-1]
            found.append(centre.flatten(1) * (radius.flatten(1) == 0).all(1, keepdim=True))
        return torch.cat(found)

    def _steps_after(self, start: int) -> list[Affine]:
        return [node.step for node in self._network.nodes[start + 1 :]]  # type: ignore[misc]


def _forms(circuit: Any, width: int, n_classes: int) -> Tensor:
    """Return the circuit's forms (outputs, width, width), worked out on the processor."""
    twin = copy.deepcopy(circuit).cpu()
    _check_size(width, "values in the circuit's input")
    if (count := width * max(n_classes * width, 2 * 2**twin.n_qubits)) > _MOST_NUMBERS:
        raise ValueError(
            f"Certifying {width} values on {twin.n_qubits} qubits, for {n_classes} classes, would need "
            f"{count / 2**27:.0f} GiB, and the limit is {_MOST_NUMBERS / 2**27:.0f}. Use fewer of one of them."
        )
    with full_precision(torch.empty(0)):
        forms = twin.quadratic_forms(width)
    if not forms.isfinite().all():
        raise ValueError("The VQC's weights are not all finite, so it has no classes to certify.")
    return forms


def _through(forms: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return the forms of a linear layer's outputs."""
    forms = torch.tensordot(weight.to(forms), forms, 1)
    forms.diagonal(dim1=1, dim2=2).add_(bias.to(forms)[:, None])
    return forms


def _check_size(count: int, what: str) -> None:
    if count > _MOST_PIXELS:
        raise ValueError(f"certify takes at most {_MOST_PIXELS} {what}, got {count}: its time grows with their cube.")
