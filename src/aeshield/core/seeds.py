"""Named random streams, so that a result does not depend on what else was drawn."""

import random
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


class Stream(NamedTuple):
    """A generator of any of the three libraries."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    seed: Callable[[int], Any]


def streams(device: torch.device | None = None, others: Iterable[Any] = ()) -> list[Stream]:
    """List the global generators of torch, NumPy and Python, then the device's, then some `others`."""
    gpus = [torch.cuda.default_generators[device.index]] if device and device.type == "cuda" else []
    return [_stream(generator) for generator in (torch.default_generator, np.random, random, *gpus, *others)]


@contextmanager
def seeded(*words: object, device: torch.device | None = None, others: Iterable[Any] = ()) -> Iterator[None]:
    """Draw from `streams` that these words name, and leave the caller's as they were."""
    with ExitStack() as stack:
        for number, stream in enumerate(streams(device, others)):
            stack.callback(stream.set_state, stream.get_state())
            stream.seed(zlib.crc32(repr(words).encode(), number))
        yield


def _stream(generator: Any) -> Stream:
    if isinstance(generator, torch.Generator):
        return Stream(generator.get_state, generator.set_state, generator.manual_seed)
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        set_state = partial(setattr, bits, "state")
        return Stream(lambda: bits.state, set_state, lambda seed: set_state(type(bits)(seed).state))
    if hasattr(generator, "getstate"):
        return Stream(generator.getstate, generator.setstate, generator.seed)
    return Stream(partial(generator.get_state, legacy=False), generator.set_state, generator.seed)
