"""Signs that a model hides its gradients or its scores, and gradients that pass through its rounding (BPDA)."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from aeshield.core.budget import UNIT_RANGE, limits, per_image
from aeshield.core.outcome import Outcome
from aeshield.core.verdict import Predictor, Verdict, judge
from aeshield.intake.adapter import filled
from aeshield.intake.job import Job
from aeshield.intake.probe import agree, is_ours

# Any two attacks differ on a stray image; a sign must show on more than this share of them.
_NOISE = 0.01
_MOST_ASKED, _PAIRS, _HALVINGS = 1000, 8, 16
_JUMP = 0.05  # of the change in a lead from one image to another
_CONSEQUENCE = "The true accuracy may be lower."
# A staircase gets the slope of the line that it follows. A saturating function keeps its own slope, and gains
# a leak that matters only where that has vanished.
_EXTRA_SLOPES = dict.fromkeys(("round", "floor", "ceil", "trunc", "sign"), 1.0) | dict.fromkeys(
    ("softmax", "sigmoid", "tanh"), 1e-6
)


def flat_gradients(flat: Tensor) -> tuple[str, ...]:
    """Warn if gradients are useless at the images marked in `flat` (batch,)."""
    count = int(flat.sum())
    warning = f"Masked gradients: they are zero, NaN or missing at {count} of {len(flat)} images. {_CONSEQUENCE}"
    return (warning,) if count > _NOISE * len(flat) else ()


def jumping_scores(job: Job) -> tuple[str, ...]:
    """Warn if the scores jump at the boundaries between classes, as one-hot answers, votes and ranks do.

    Between two images of different classes, a smooth model's lead passes through 0.
    """

    def ask(images: Tensor) -> Verdict:
        with job.running("one draw"):  # or noise would pass for jumps
            return judge(job.model, images)

    if is_ours(job.model) or not len(job.images):
        return ()
    near, far = _unlike_pairs(ask, job)
    if not len(near) or not agree(first := ask(near), ask(near)):
        return ()
    classes = first.predictions.clamp_min(0)

    def fall() -> Tensor:
        logits = (ask(each).logits for each in (near, far))
        start, end = (each.gather(1, classes[:, None])[:, 0] - _best_other(each, classes) for each in logits)
        return start - end

    whole = fall()
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        same = per_image(ask(middle).predictions == classes, middle)
        near, far = torch.where(same, middle, near), torch.where(same, far, middle)
    warning = f"Masked scores: they jump from class to class, as votes do, so gradients say little. {_CONSEQUENCE}"
    return (warning,) if (fall() / whole).nanmedian() > _JUMP else ()


def search_wins(count: int, total: int) -> tuple[str, ...]:
    """Warn if a search without gradients broke `count` images that gradients did not."""
    warning = f"Masked gradients: a gradient-free search broke {count} images that they did not. {_CONSEQUENCE}"
    return (warning,) if count > _NOISE * total else ()


def rising_curve(earlier: Iterable[Outcome], outcome: Outcome) -> tuple[str, ...]:
    """Warn if a larger budget left more images right than a smaller one did."""
    lowest = min(earlier, key=lambda other: other.accuracy, default=outcome)
    warning = (
        f"Accuracy rises from {lowest.accuracy:.1%} at eps {lowest.eps:g} to {outcome.accuracy:.1%} at "
        f"eps {outcome.eps:g}, so the attack misses examples that exist. {_CONSEQUENCE}"
    )
    return (warning,) if outcome.accuracy > lowest.accuracy + _NOISE else ()


def unaveraged_randomness(random: bool, draws: int) -> tuple[str, ...]:
    """Warn if a random model is attacked through single draws."""
    warning = f"The model is random, and the attack sees one draw a step. {_CONSEQUENCE} Leave `draws` out."
    return (warning,) if random and draws == 1 else ()


def straight_through(model: Predictor) -> Predictor:
    """Return the same function, with gradients that pass through rounding and saturation."""

    def surrogate(images: Tensor) -> Tensor | Verdict:
        if not images.requires_grad:
            return model(images)
        with _StraightThrough():
            return model(images)

    return surrogate


def _unlike_pairs(ask: Callable[[Tensor], Verdict], job: Job) -> tuple[Tensor, Tensor]:
    """Pair images that get different classes. If all get one, pair them with noise of every density."""
    images = job.images[:_MOST_ASKED]
    if len((classes := ask(images).predictions).unique()) == 1:
        images = filled(images, _MOST_ASKED)
        low, high = (torch.as_tensor(side).to(images) for side in limits(job.data.bounds or UNIT_RANGE, images))
        low, high = low.where(low.isfinite(), images.min() - 1), high.where(high.isfinite(), images.max() + 1)
        with job.running("noise"):
            density = per_image(torch.rand(len(images), device=images.device), images)
            images[::2] = torch.where(torch.rand_like(images) < density, high, low)[::2]
        classes = ask(images).predictions
    firsts = (classes != classes.roll(1)).nonzero()[:_PAIRS, 0]
    return images[firsts], images[firsts - 1]


def _best_other(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.scatter(1, classes[:, None], -torch.inf).amax(dim=1)


class _StraightThrough(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        slope = _EXTRA_SLOPES.get(getattr(func, "__name__", ""))
        if slope is None or not args or not args[0].requires_grad:
            return result
        return result + slope * (args[0] - args[0].detach()).nan_to_num(0.0)
