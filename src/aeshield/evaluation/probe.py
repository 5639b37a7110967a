"""Try a caller's model on a few images; then pass it on, adapt it, or name its fault."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from aeshield.attacks.inputs import Array, as_tensor, frozen
from aeshield.core.model import Model
from aeshield.core.seeds import seeded
from aeshield.core.verdict import Predictor, Verdict
from aeshield.evaluation.adapter import Adapter, Batching, Manner
from aeshield.evaluation.answers import UnreadableError, are_probabilities, is_standard, split_answer

AnyModel = Callable[..., Any]

_SAMPLE_SIZE = 5
_REPEATS = 4  # a random model with few possible answers may give the same one twice
_STRETCHES = (-100, -1, 0, 3, 100)


def adapt(model: AnyModel, images: Array, *, one_at_a_time: bool = False) -> Predictor:
    """Return a model from batches like `images` (batch, …) to logits or a `Verdict`, or raise a ValueError.

    A model that keeps the contract is returned itself. Any other comes back inside a module that shares its
    weights and passes gradients on. With `one_at_a_time`, the model never sees two images together.
    """
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"model must be a module or a function, such as an estimator's predict_proba; got {model!r}.")
    images = as_tensor(images, name="images").detach()
    if _is_ours(model) and images.dtype == torch.float32 and not one_at_a_time:
        return model
    with frozen(model), seeded("probe", device=images.device), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forms of input that are only being tried
        sample = _sample(images)
        manner, together, first = _find_manner(model, sample, one_at_a_time)
        if not manner.alone and not _agree(together, first):
            _refuse_batch_dependence(model, manner, sample, together)
        if _gives_probabilities(model, manner, sample, together.logits):
            manner = replace(manner, scale="probabilities")
        fits = len(images) > 0 and _needs_nothing(model, manner, sample, together)
    return model if fits else Adapter(model, manner)


def _is_ours(model: AnyModel) -> bool:
    """Our own models keep the contract, and the studies score them too often to probe each time."""
    return isinstance(model, Model) and all(
        type(part).__module__.startswith(("aeshield.", "torch.nn.")) and not hasattr(part, "running_mean")
        for part in model.modules()
    )


def _sample(images: Tensor) -> Tensor:
    if not len(images):
        return images.new_zeros(_SAMPLE_SIZE, *images.shape[1:])
    return images[torch.arange(_SAMPLE_SIZE) * len(images) // _SAMPLE_SIZE]


def _manners(model: AnyModel, sample: Tensor, one_at_a_time: bool) -> Iterator[Manner]:
    """Yield the ways to call a model, those that change least first."""
    shape = tuple(sample.shape[1:])
    shapes = [shape, (sample[0].numel(),), *([(1, *shape)] if len(shape) == 2 else [])]
    dtypes = [sample.dtype]
    # Integers are not cast: they are likely 0 to 255, where the model wants 0 to 1.
    if sample.is_floating_point():
        weights = model.parameters() if isinstance(model, nn.Module) else ()
        dtypes += [*(weight.dtype for weight in weights if weight.is_floating_point()), torch.float32, torch.float64]
    batchings: list[Batching] = ["ones", "bare"] if one_at_a_time else ["batches", "bare", "ones"]
    for batching, numpy, size, dtype in product(batchings, (False, True), dict.fromkeys(shapes), dict.fromkeys(dtypes)):
        yield Manner(batching, size, dtype, numpy)


def _find_manner(model: AnyModel, sample: Tensor, one_at_a_time: bool) -> tuple[Manner, Verdict, Verdict]:
    """Return the first manner that works, with its answers for the sample and for the first image by itself."""
    faults: list[Exception] = []
    for manner in _manners(model, sample, one_at_a_time):
        try:
            return _try_manner(model, manner, sample)
        except Exception as fault:  # a caller's code may raise anything
            faults.append(fault)
    cause = next((fault for fault in faults if isinstance(fault, UnreadableError)), faults[0])
    reason = cause if isinstance(cause, UnreadableError) else f"it raises {type(cause).__name__}: {cause}"
    raise ValueError(
        f"The model cannot be used on {sample.dtype} images of shape {tuple(sample.shape[1:])} on {sample.device}: "
        f"{str(reason).rstrip('.')}. Flat, single and NumPy images do not help. It must map a batch to logits "
        "(batch, classes)."
    ) from cause


def _try_manner(model: AnyModel, manner: Manner, sample: Tensor) -> tuple[Manner, Verdict, Verdict]:
    batch = sample[:1] if manner.alone else sample
    scores, slack = split_answer(manner.call(model, batch), len(batch))
    manner = replace(manner, has_slack=slack is not None)
    if not (manner.numpy or isinstance(scores, Tensor)):
        # NumPy code may run on a tensor and mean something else by it, as `std` does.
        with suppress(Exception):
            return _try_manner(model, replace(manner, numpy=True), sample)
    together = manner.ask(model, sample)
    with suppress(Exception):
        first = manner.ask(model, sample[:1])
        if first.logits.shape[1] == together.logits.shape[1]:
            return manner, together, first
    manner = replace(manner, batching="pairs")
    first = manner.ask(model, sample[:1])
    if first.logits.shape[1] != together.logits.shape[1]:
        raise UnreadableError("the number of its scores for an image changes with the size of the batch")
    return manner, together, first


def _refuse_batch_dependence(model: AnyModel, manner: Manner, sample: Tensor, together: Verdict) -> None:
    """The first image got another answer by itself. Only randomness excuses that."""
    if not all(_agree(together, manner.ask(model, sample)) for _ in range(_REPEATS)):

        def first_of(batch: Tensor) -> Verdict:
            with seeded("the same draw", device=sample.device):
                return Verdict(*(part[:1] for part in manner.ask(model, batch)))

        first = first_of(sample)
        repeatable = all(_agree(first, first_of(sample)) for _ in range(_REPEATS))
        if not repeatable or _agree(first, first_of(sample[:1].expand_as(sample))):
            return
    raise ValueError(
        "The model's answer for an image depends on the other images in its batch, so no accuracy would be its own. "
        "If a function hides a module with BatchNorm, call .eval() on that module. If the model is meant for single "
        "images, pass aeshield.adapt(model, images, one_at_a_time=True)."
    )


def _agree(many: Verdict, some: Verdict) -> bool:
    """Tell whether `some` equals the first rows of `many`, but for rounding, which is coarser off the processor."""
    share = 1e-3 if many.logits.is_cpu else 2e-2
    for whole, part in zip(many, some, strict=True):
        tolerance = 1e-5 + share * float(whole.nan_to_num(0.0, 0.0, 0.0).abs().max())
        if not torch.allclose(whole[: len(part)], part, rtol=0, atol=tolerance, equal_nan=True):
            return False
    return True


def _gives_probabilities(model: AnyModel, manner: Manner, sample: Tensor, scores: Tensor) -> bool:
    if not are_probabilities(scores):
        return False
    if scores.shape[1] == 1:
        # A single logit may lie in [0, 1] by chance. A probability stays there for any input, however wild.
        for stretch in _STRETCHES:
            with suppress(Exception):
                wild = stretch * (sample + torch.randn_like(sample))
                if not are_probabilities(manner.ask(model, wild).logits):
                    return False
    return True


def _needs_nothing(model: AnyModel, manner: Manner, sample: Tensor, together: Verdict) -> bool:
    if manner != Manner("batches", tuple(sample.shape[1:]), sample.dtype, has_slack=manner.has_slack):
        return False
    inputs = sample.clone()
    answer = model(inputs)
    untouched = torch.allclose(inputs, sample, rtol=0, atol=0, equal_nan=True)
    return untouched and together.logits.shape[1] > 1 and is_standard(answer, together)
