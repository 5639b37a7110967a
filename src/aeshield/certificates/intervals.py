"""Bound a network's logits over a box of images: by intervals (Gowal et al.), and by lines (CROWN, Zhang et al.)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from aeshield.certificates.network import Network
from aeshield.certificates.steps import Activation, Box, Largest, Stairs, dot, flat

_MOST_NUMBERS = 2**19  # in one tensor, which sets how many images or bounds are taken at once
_REFINING_NUMBERS = 2**22  # over the widest layer's width: how many values of a layer get linear bounds, at most
_FLOAT32_RANGE = 1e30
_AGREEMENT = 1e-3  # of the largest logit
_ON_JUMPS = 0.05  # the share of images that rounding may take to the other side of a jump
_TILTING_STEPS, _TILT_PACE, _TILT_DECAY = 16, 0.5, 0.8


@dataclass(frozen=True)
class Bounded:
    """A box around each node's values, for a batch of images. `errors` are those that rounding adds at each node."""

    network: Network
    boxes: list[Box]
    errors: list[Tensor | None]

    @classmethod
    def of(cls, network: Network, images: Box, *, rounding: bool = True, refining: bool = False) -> Self:
        """Carry the box through the steps. With `refining`, linear bounds narrow each box before an activation."""
        bounded, mixings = cls(network, [images], [None]), [0]
        for step, sources, _ in network.nodes[1:]:
            mixings.append(step.mixes + max(mixings[source] for source in sources))
            if refining and isinstance(step, Activation | Largest) and mixings[sources[0]] > 1:
                bounded._refine_(sources[0], is_relu=getattr(step, "leak", None) is not None)
            given = [bounded.boxes[source] for source in sources]
            box, error = step.interval(*given), step.rounding(*given) if rounding else None
            bounded.boxes.append(box if error is None else Box(box.centre, box.radius + error))
            bounded.errors.append(error)
        return bounded

    @property
    def is_finite(self) -> Tensor:
        """Whether float32 stays far from overflowing on each image (batch,)."""
        return torch.stack([flat(box.size).amax(1) < _FLOAT32_RANGE for box in self.boxes]).all(0)

    def rows(self, rows: Tensor) -> Self:
        errors = [None if error is None else error[rows] for error in self.errors]
        return type(self)(self.network, [box.rows(rows) for box in self.boxes], errors)

    def leads(self, labels: Tensor, *, back_to: int = 0, tilts: Mapping[int, Tensor] | None = None) -> Tensor:
        """Return at least by how much each label leads each class (batch, classes). It leads itself by 0."""
        classes = torch.eye(self.network.nodes[-1].shape[0]).to(self.boxes[-1].centre)
        return self.least(self.network.last, classes[labels, None] - classes, back_to=back_to, tilts=tilts)

    def least(self, at: int, weights: Tensor, *, back_to: int = 0, tilts: Mapping[int, Tensor] | None = None) -> Tensor:
        """Bound sums of a node's values with weights (batch, bounds, …) from below, step by step back to a node.

        Every stop on the way gives a bound, and the best counts.
        """
        owed, constant, found = {at: weights}, weights.new_zeros(weights.shape[:2]), []

        def here() -> Tensor:
            return constant + sum(self.boxes[node].least(each) for node, each in owed.items())

        while owed and (index := max(owed)) > back_to:
            step, sources, _ = self.network.nodes[index]
            # A tilt has no gradient while an earlier stop is the best.
            found += [here()] if isinstance(step, Activation | Largest) and not tilts else []
            weights, error = owed.pop(index), self.errors[index]
            earlier, more = step.backward(weights, [self.boxes[s] for s in sources], (tilts or {}).get(index))
            constant = constant + (more if error is None else more - dot(weights.abs(), error))
            for source, each in zip(sources, earlier, strict=False):
                owed[source] = owed[source] + each if source in owed else each
        return torch.stack([*found, here()]).amax(0)

    def _refine_(self, index: int, *, is_relu: bool) -> None:
        """The values that reach farthest to both sides of 0 gain most. Before a ReLU, no others gain at all."""
        low, high = (flat(end) for end in self.boxes[index].ends)
        shape, width = self.network.nodes[index].shape, widest(self.network)
        gains = (-low * high / (high - low)).nan_to_num(-torch.inf)
        count = int((gains > 0).sum(1).max()) if is_relu else low.shape[1]
        order = gains.topk(min(count, max(_REFINING_NUMBERS // width, 1))).indices
        for chosen in order.split(max(_MOST_NUMBERS // (len(low) * width), 1), dim=1) if count else ():
            units = low.new_zeros(*chosen.shape, low.shape[1]).scatter_(2, chosen[..., None], 1)
            units = units.view(*chosen.shape, *shape)
            low = low.scatter_reduce(1, chosen, self.least(index, units), "amax")
            high = high.scatter_reduce(1, chosen, -self.least(index, -units), "amin")
        self.boxes[index] = Box.between(low.view(len(low), *shape), high.view(len(low), *shape))


def widest(network: Network) -> int:
    return max(node.shape.numel() for node in network.nodes)


def check_network(network: Network, images: Tensor, scores: Tensor) -> None:
    """Refuse steps that do not give a model's real scores (batch, classes) on these float64 images."""
    n_far = 0
    for rows in in_batches(network, len(images)):
        centre, radius = Bounded.of(network, Box(images[rows], torch.zeros_like(images[rows])), rounding=False).boxes[
            -1
        ]
        # A softmax keeps the logits' differences, as far as float32 can hold them.
        expected = getattr(centre, network.softmax)(1) if network.softmax else centre
        tolerance = _AGREEMENT * centre.abs().amax(1).clamp_min(bool(network.softmax)) + 2 * radius.amax(1)
        agrees = centre.shape == scores[rows].shape and (scores[rows] - expected).abs().amax(1) <= tolerance
        n_far += len(rows) - int(torch.as_tensor(agrees).sum())
    if n_far > _ON_JUMPS * len(images) * any(isinstance(node.step, Stairs) for node in network.nodes):
        raise ValueError(
            "The model's answers are not those of the steps that it was seen to take, so a proof would be for "
            "another function. Its forward must take the same steps on every batch; or use evaluate."
        )


def interval_leads(network: Network, images: Box, labels: Tensor, *, rounding: bool = True) -> Tensor:
    """Return the leads (batch, classes) that intervals prove. The last affine steps are bounded as one."""
    bounded = Bounded.of(network, images, rounding=rounding)
    leads = bounded.leads(labels, back_to=network.affine_from)
    return leads.where(bounded.is_finite[:, None], -torch.inf) if rounding else leads


def holds_by_intervals(network: Network, images: Box, labels: Tensor, margin: float) -> Tensor:
    """Tell for each float64 box (batch, …) whether intervals prove that its label leads by more than `margin`."""
    leads = [interval_leads(network, images.rows(rows), labels[rows]) for rows in in_batches(network, len(labels))]
    return _holds(torch.cat(leads), labels, margin).all(1) if leads else labels.bool()


def holds_by_lines(network: Network, images: Box, labels: Tensor, margin: float) -> Tensor:
    """Do as `holds_by_intervals`, with linear bounds. Those take a hundred times as long."""
    size = max(_REFINING_NUMBERS // widest(network) ** 2, 1)
    batches = torch.arange(len(labels)).split(size)
    return torch.cat([_tilted(network, images.rows(rows), labels[rows], margin) for rows in batches])


def _tilted(network: Network, images: Box, labels: Tensor, margin: float) -> Tensor:
    """Where the usual lines fall short, climb the bound by turning each ReLU's lower one (α-CROWN, Xu et al.)."""
    bounded = Bounded.of(network, images, refining=True)
    holds = _holds(bounded.leads(labels), labels, margin)
    relus = {index: node for index, node in enumerate(network.nodes) if getattr(node.step, "leak", None) is not None}
    rows = (~holds.all(1)).nonzero()[:, 0]
    tilts = {index: images.centre.new_full((*holds.shape, *node.shape), 0.5) for index, node in relus.items()}
    for turn in range(_TILTING_STEPS if tilts else 0):
        if not len(rows):
            break
        with torch.enable_grad():
            now = {index: tilt[rows].requires_grad_() for index, tilt in tilts.items()}
            leads = bounded.rows(rows).leads(labels[rows], tilts=now)
            if not leads.requires_grad:
                break
            gradients = torch.autograd.grad(leads.sum(), list(now.values()), materialize_grads=True)
        for (index, tilt), gradient in zip(now.items(), gradients, strict=True):
            tilts[index][rows] = (tilt + _TILT_PACE * _TILT_DECAY**turn * gradient.sign()).clamp(0, 1)
        holds[rows] |= _holds(leads, labels[rows], margin)
        rows = rows[~holds[rows].all(1)]
    return holds.all(1) & bounded.is_finite


def in_batches(network: Network, count: int) -> tuple[Tensor, ...]:
    """Split the rows of so many images into batches whose boxes fit in the cache."""
    return torch.arange(count).split(max(_MOST_NUMBERS // widest(network), 1)) if count else ()


def _holds(leads: Tensor, labels: Tensor, margin: float) -> Tensor:
    return (leads > margin).scatter_(1, labels[:, None], True)
