"""Try a caller's model on a few images; then pass it on, adapt it, or name its fault."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from aeshield.core.model import Model, ShapeError
from aeshield.core.modules import is_unaltered
from aeshield.core.seeds import seeded
from aeshield.core.verdict import Predictor, Verdict
from aeshield.intake.adapter import Adapter, Batching, Form, Manner, filled
from aeshield.intake.answers import UnreadableError, are_probabilities, is_standard, split_answer
from aeshield.intake.running import first_weight, frozen, owner_of

AnyModel = Callable[..., Any]
Columns = tuple[Any, ...] | None

_SAMPLE_SIZE = 5
_REPEATS = 30  # a random model with few possible answers may give the same one many times
_STRETCHES = (-100, -1, 0, 3, 100)
_USUAL_BATCH_SIZES = (*(2**power for power in range(1, 10)), 10, 20, 50, 100)
_LARGEST_FIXED_BATCH = 4096


def as_callable(model: Any) -> AnyModel:
    """Return what answers for an exported program or an estimator, and any other model itself."""
    if isinstance(model, torch.export.ExportedProgram):
        return model.module()
    found = model if callable(model) else getattr(model, "predict_proba", None)
    if isinstance(found, type) or not callable(found):
        raise TypeError(
            "model must be a module or a function, such as an estimator's predict_proba or decision_function; "
            f"got {model!r}."
        )
    return found


def conform(model: AnyModel, images: Tensor, columns: Columns, *, one_at_a_time: bool = False) -> Predictor:
    """Return the model itself if it keeps the contract on such images, and else inside an `Adapter`."""
    weight = first_weight(model)
    if is_ours(model) and (weight is None or weight.dtype == images.dtype) and not one_at_a_time:
        return model
    with frozen(model), seeded("probe", device=images.device), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forms of input that are only being tried
        sample = _sample(images)
        manner, together, first = _find_manner(model, images, columns, one_at_a_time)
        if manner.size != 1:
            _refuse_batch_dependence(model, manner, sample, together, first)
        if _gives_probabilities(model, manner, sample, together.logits):
            manner = replace(manner, scale="probabilities")
        fits = len(images) > 0 and _needs_nothing(model, manner, sample, together)
    return model if fits else Adapter(model, manner)


def is_ours(model: Any) -> bool:
    """Our own classifiers keep the contract, and the studies score them too often to probe each time."""
    return (
        isinstance(model, Model)
        and bool(model.classifies)
        and is_unaltered(model)
        and all(_is_our_part(part) for part in model.modules())
    )


def _is_our_part(part: nn.Module) -> bool:
    """A user's class, or a layer of torch's that a user has put into a `Defense`, may do anything."""
    parts = part.config.values() if isinstance(part, Model) else ()
    return getattr(part, "kind", "") not in ("own", "imported", "adapter") and all(
        isinstance(one, Model) for one in parts if callable(one)
    )


def _sample(images: Tensor) -> Tensor:
    if not len(images):
        return images.new_zeros(_SAMPLE_SIZE, *images.shape[1:])
    return images[torch.arange(_SAMPLE_SIZE) * len(images) // _SAMPLE_SIZE]


def _find_manner(
    model: AnyModel, images: Tensor, columns: Columns, one_at_a_time: bool
) -> tuple[Manner, Verdict, Verdict]:
    """Return the first manner that works, with its answers for the sample and for the first image by itself."""
    sample, faults = _sample(images), list[Exception]()
    for batching, size in _batchings(len(images), faults, one_at_a_time):
        for manner in _manners(model, sample, columns, batching, size):
            try:
                return _try_manner(model, manner, sample)
            except ShapeError:  # flattening the images would only hide that
                raise
            except Exception as fault:  # a caller's code may raise anything
                faults.append(fault)
    cause = next((fault for fault in faults if isinstance(fault, UnreadableError)), faults[0])
    reason = cause if isinstance(cause, UnreadableError) else f"it raises {type(cause).__name__}: {cause}"
    raise ValueError(
        f"The model cannot be used on {sample.dtype} images of shape {tuple(sample.shape[1:])} on {sample.device}: "
        f"{str(reason).rstrip('.')}. Flat, single and NumPy images do not help. It must map a batch to logits "
        "(batch, classes)."
    ) from cause


def _batchings(count: int, faults: list[Exception], one_at_a_time: bool) -> Iterator[tuple[Batching, int | None]]:
    """Yield the ways to cut a batch. A model with a fixed batch size has likely named it among its `faults`."""
    if one_at_a_time:
        yield from (("fixed", 1), ("bare", 1))
        return
    yield from (("any", None), ("bare", 1), ("fixed", 1))
    named = (int(number) for fault in faults for number in re.findall(r"\b\d{1,4}\b", str(fault)))
    sizes = dict.fromkeys((count, *_USUAL_BATCH_SIZES, *named))
    yield from (("fixed", size) for size in sizes if 1 < size <= _LARGEST_FIXED_BATCH)


def _manners(
    model: AnyModel, sample: Tensor, columns: Columns, batching: Batching, size: int | None
) -> Iterator[Manner]:
    """Yield the ways to hand images over, those that change least first."""
    shape = tuple(sample.shape[1:])
    shapes = [shape, (sample[0].numel(),), *([(1, *shape)] if len(shape) == 2 else [])]
    dtypes = [sample.dtype]
    # Integers are not cast: they are likely 0 to 255, where the model wants 0 to 1.
    if sample.is_floating_point():
        weight = first_weight(model)
        dtypes += [*([] if weight is None else [weight.dtype]), torch.float32, torch.float64]
    forms: list[Form] = ["tensor", "numpy", *(["frame"] if columns else [])]  # type: ignore[list-item]
    # An estimator that knows its columns would take an array too, but could not then check their order.
    if (names := getattr(owner_of(model), "feature_names_in_", None)) is not None:
        forms, columns = ["frame"], columns or tuple(names)
    for form, each, dtype in product(forms, dict.fromkeys(shapes), dict.fromkeys(dtypes)):
        yield Manner(batching, size, each, dtype, form, columns if form == "frame" else None)


def _try_manner(model: AnyModel, manner: Manner, sample: Tensor) -> tuple[Manner, Verdict, Verdict]:
    batch = filled(sample, manner.size or len(sample))
    scores, slack = split_answer(manner.call(model, batch), len(batch))
    manner = replace(manner, has_slack=slack is not None)
    if manner.form == "tensor" and not isinstance(scores, Tensor):
        # NumPy code may run on a tensor and mean something else by it, as `std` does.
        with suppress(Exception):
            return _try_manner(model, replace(manner, form="numpy"), sample)
    together = manner.ask(model, sample)
    with suppress(Exception):
        first = manner.ask(model, sample[:1])
        if first.logits.shape[1] == together.logits.shape[1]:
            return manner, together, first
    if manner.size is None:
        manner.ask(model, sample[:3])  # which fails if the sample just happens to have the one size that works
        manner = replace(manner, batching="pairs")
    first = manner.ask(model, sample[:1])
    if first.logits.shape[1] != together.logits.shape[1]:
        raise UnreadableError("the number of its scores for an image changes with the size of the batch")
    return manner, together, first


def _refuse_batch_dependence(
    model: AnyModel, manner: Manner, sample: Tensor, together: Verdict, alone: Verdict
) -> None:
    """Only randomness excuses it if an image gets another answer by itself, or in another row."""
    ask = partial(manner.ask, model)

    def under_one_draw(batch: Tensor) -> Verdict:
        with seeded("the same draw", device=sample.device):
            return Verdict(*(part[:1] for part in ask(batch)))

    def always_differ(ask: Callable[[Tensor], Verdict], first: Verdict, other: Callable[[], Verdict]) -> bool:
        return all(not agree(first, other()) and agree(first, ask(sample)) for _ in range(_REPEATS))

    by_row = always_differ(ask, together, lambda: Verdict(*(part.flip(0) for part in ask(sample.flip(0)))))
    if by_row or (
        not agree(together, alone)
        and (
            always_differ(ask, together, lambda: ask(sample[:1]))
            or always_differ(
                under_one_draw, under_one_draw(sample), lambda: under_one_draw(sample[:1].expand_as(sample))
            )
        )
    ):
        raise ValueError(
            "The model's answer for an image depends on the other images in its batch, or on its place there, so no "
            "accuracy would be its own. If a function hides a module with BatchNorm, call .eval() on that module. If "
            "it seeds its own noise, leave the seeding to us. If the model is meant for "
            "single images, pass aeshield.adapt(model, images, one_at_a_time=True)."
        )


def agree(many: Verdict, some: Verdict) -> bool:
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
    if manner != Manner("any", None, tuple(sample.shape[1:]), sample.dtype, has_slack=manner.has_slack):
        return False
    inputs = sample.clone()
    answer = model(inputs)
    untouched = torch.allclose(inputs, sample, rtol=0, atol=0, equal_nan=True)
    return untouched and together.logits.shape[1] > 1 and is_standard(answer, together)
