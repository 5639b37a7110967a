"""Score a trained quantum model as a real device would run it: with few shots, or with noisy gates."""

from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from aeshield.core.model import Model
from aeshield.pipeline.work import attacking
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.informed import outcomes_of
from aeshield.pipeline.work.records import Records
from aeshield.quantum.noise import with_noise


def sweep(bench: Bench, row: Mapping[str, Any], attack: Mapping[str, Any], **levels: Any) -> None:
    """Record the informed attack on the ideal model, then at each number of shots and each level of each channel."""
    model, records = bench.load("model"), Records(bench, **row, norm=attack["norm"])
    sample = bench.sample(attack, model.image_shape)
    for setting, level, noisy in tqdm(_devices(model, **levels), desc="devices"):
        for outcome in outcomes_of(bench, noisy, sample, attack):
            records.add("noise", setting=setting, level=level, eps=outcome.eps, **outcome.counts)
    records.write()


def try_out(bench: Bench, row: Mapping[str, Any], attack: Mapping[str, Any], **levels: Any) -> None:
    attacking.try_out(bench, attack)
    _devices(with_noise(bench.load("model")), **levels)


def _devices(
    model: Model, shots: list[int], channels: Mapping[str, list[float]], channel_shots: int | None
) -> list[tuple[str, float, Model]]:
    devices = [("ideal", 0.0, model), *(("shots", count, with_noise(model, shots=count)) for count in shots)]
    for channel, levels in channels.items():
        devices += [
            (channel, level, with_noise(model, shots=channel_shots, noise={channel: level})) for level in levels
        ]
    return devices
