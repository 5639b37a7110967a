"""Attack a model through a network that has learnt to answer as it does, near the images."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from aeshield.attacks import APGD
from aeshield.core.budget import Budget, per_image
from aeshield.core.layers import Dense
from aeshield.core.model import Model
from aeshield.core.verdict import Verdict, judge
from aeshield.evaluation.record import Record
from aeshield.training.examples import Course
from aeshield.training.loop import descend
from aeshield.training.objective import Objective
from aeshield.training.progress import Progress

_ROUNDS = 10
_QUERIES = 6000  # of a round
_MOST_VALUES = 2**24  # of a round's queries
_WIDTH = 256
_LEAD = 4.0  # of a typical answer's top logit, in what the substitute learns
_TRAINING: dict[str, Any] = dict(epochs=2, batch_size=128, lr=2e-3, schedule="cosine")
_ATTACK = APGD(steps=20)
# A query starts from an image with up to this many budgets of noise, and up to this share of another image. Queries
# that stay closer teach far less. These were chosen on MNIST's validation images.
_NOISE, _BLEND = 6.0, 0.4
_HALVINGS = 4


class Substitute(Model):
    """A dense network with one more output than there are classes, which is its slack."""

    def __init__(self, images: Tensor, clean: Verdict, budget: Budget) -> None:
        super().__init__()
        features, self._rejects = images.flatten(1).float(), not bool(clean.slack.isposinf().all())
        reach = budget.eps**2 / (1 if budget.norm == "linf" else features.shape[1])
        self._mean, self._scale = features.mean(0), (features.var(0, correction=0).mean() + reach).sqrt()
        widths = features.shape[1], _WIDTH, _WIDTH, clean.logits.shape[1] + 1
        self.layers = nn.Sequential(Dense(*widths[:2]), nn.SiLU(), Dense(*widths[1:3]), nn.SiLU(), Dense(*widths[2:]))
        self.to(images.device)

    def forward(self, images: Tensor) -> Verdict:
        outputs = self.layers((images.flatten(1).float() - self._mean) / self._scale)
        return Verdict(outputs[:, :-1], outputs[:, -1] if self._rejects else torch.full_like(outputs[:, -1], math.inf))

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        logits, slack = self(inputs)
        loss = cross_entropy(logits, targets[:, :-1])
        return loss + binary_cross_entropy_with_logits(slack, targets[:, -1]) if self._rejects else loss


def transfer_(record: Record, budget: Budget, rows: Tensor) -> Tensor:
    """Offer a substitute's examples for the images at `rows`, and return its last ones, met or not."""
    images, model = record.images[rows], record.goal.model
    substitute = Substitute(images, judge(model, images), budget)
    examples, asked, answers = budget.sample(images), [], []
    for _ in range(_ROUNDS):
        if not len(left := (~record.finished[rows]).nonzero()[:, 0]):
            break
        asked.append(_questions(substitute, images, examples, left, budget))
        answers.append(judge(model, asked[-1]))
        course = Course(substitute, torch.cat(asked), _lessons(Verdict(*map(torch.cat, zip(*answers, strict=True)))))
        progress = Progress(substitute.requires_grad_(), weight_decay=1.0, keeps_best=False)
        descend(course, Objective(substitute), progress, seed=int(torch.randint(2**31, ())), **_TRAINING)
        goal = replace(
            record.goal.select(rows[left]), model=substitute.requires_grad_(False), stop_early=False, draws=1
        )
        examples[left] = _ATTACK(record.objective(goal), images[left], budget)
        record.offer_(rows[left], examples[left])
    return examples


@torch.no_grad()
def _questions(substitute: Substitute, images: Tensor, examples: Tensor, left: Tensor, budget: Budget) -> Tensor:
    """Draw points around the images at `left`, and slide each to where the substitute is least sure."""
    count = max(min(_QUERIES, _MOST_VALUES // images[0].numel()), len(left))
    picks = left[torch.randint(len(left), (count,))]
    starts, ways = images[picks], (examples - images)[picks]
    noise, blend = (per_image(most * torch.rand(count), starts).to(starts) for most in (_NOISE * budget.eps, _BLEND))
    starts = starts.lerp(images[torch.randint(len(images), (count,))], blend)
    starts += noise * budget.along(budget.scaled(torch.randn_like(starts)))

    def points(along: Tensor) -> Tensor:
        return budget.clipped_(torch.addcmul(starts, per_image(along, starts), ways))

    near, far = starts.new_full((count,), -0.5), starts.new_full((count,), 2.5)
    first = substitute(points(near)).predictions
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        same = substitute(points(middle)).predictions == first
        near, far = torch.where(same, middle, near), torch.where(same, far, middle)
    return points((near + far) / 2)


def _lessons(verdict: Verdict) -> Tensor:
    """Turn scores of any scale into chances (batch, classes), beside a column that is 1 where they are accepted."""
    logits = verdict.logits.float().nan_to_num(-1e9, 1e9, -1e9)
    first, second = logits.topk(2).values.unbind(1)
    leads = (first - second)[first > second]
    chances = (logits * (_LEAD / leads.median() if len(leads) else 1)).softmax(1)
    return torch.cat([chances, verdict.accepted[:, None].float()], dim=1)
