"""Score a trained quantum model as a real device would run it: with few shots, or with noisy gates."""

from tqdm import tqdm

from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.evaluation import evaluate
from aeshield.params import NoiseSweep
from aeshield.quantum.noise import with_noise
from aeshield.studies.adversarial import make_attack
from aeshield.studies.informed import draws_for
from aeshield.studies.records import Records


def score_under_noise(
    records: Records, model: Model, sample: Split, sweep: NoiseSweep, *, seed: int, draws: int
) -> None:
    """Record the informed attack on the ideal model, then at each number of shots and each level of each channel."""
    devices = [("ideal", 0.0, model)]
    devices += [("shots", shots, with_noise(model, shots=shots)) for shots in sweep.shots]
    for channel, levels in sweep.channels.items():
        devices += [
            (channel, level, with_noise(model, shots=sweep.channel_shots, noise={channel: level})) for level in levels
        ]
    attack, norm, eps = make_attack(sweep.attack), sweep.attack.norm, [0, *sweep.attack.eps]
    for setting, level, noisy in tqdm(devices, desc="devices"):
        n_draws = draws_for(noisy, sample.images, draws)
        outcomes = evaluate(
            noisy, sample.images, sample.labels, eps, attack=attack, norm=norm, seed=seed, draws=n_draws
        )
        for outcome in outcomes:
            records.add("noise", setting=setting, level=level, norm=norm, eps=outcome.eps, **outcome.counts)
