"""Named random streams, so that a result does not depend on what else was drawn."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(*words: object, device: torch.device | None = None) -> Iterator[None]:
    """Draw torch's random numbers from a stream that these words name, and leave the caller's stream as it was."""
    gpus = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        for generator in [torch.default_generator, *(torch.cuda.default_generators[gpu.index] for gpu in gpus)]:
            generator.manual_seed(zlib.crc32(repr(words).encode()))
        yield
