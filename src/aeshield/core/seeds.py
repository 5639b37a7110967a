"""Named random streams, so that a result does not depend on what else was drawn."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(*words: object) -> Iterator[None]:
    """Draw torch's random numbers from a stream that these words name, and leave the caller's stream as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(zlib.crc32(repr(words).encode()))
        yield
