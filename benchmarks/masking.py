"""What the default `evaluate` leaves of an MNIST network that hides its scores, beside Foolbox's HopSkipJump.

Run it after `make repro`, for the dataset. It trains its own three networks.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import foolbox
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

import aeshield
from aeshield.datasets.store import Split

_STEPS = {"linf": 0.005, "l2": 0.05}
_MOST_LEFT = 0.09  # of the validation images, by the bare network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="data/datasets/mnist.safetensors")
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    data = aeshield.load_dataset(options.dataset)
    networks = [_trained(data.train, seed) for seed in range(3)]
    test, bare = data.test[: options.images], networks[0]
    hiding: dict[str, Callable[[Any], Any]] = {
        "one-hot": lambda x: _hot(bare(x)),
        "ranks": lambda x: bare(x).argsort(dim=1).argsort(dim=1).float(),
        "a vote of three": lambda x: sum(_hot(network(x)) for network in networks),
        "NumPy": lambda x: bare(torch.tensor(np.asarray(x))).numpy(),
    }
    print(
        "| norm | eps | the model | suite % | suite s | HopSkipJump % | HopSkipJump s |\n|---|--:|---|--:|--:|--:|--:|"
    )
    for norm, step in _STEPS.items():
        sweep = aeshield.evaluate(bare, data.validation[:500], eps=[step * n for n in range(1, 40)], norm=norm)
        eps = next(outcome.eps for outcome in sweep if outcome.accuracy < _MOST_LEFT)
        peers = [] if options.no_peer else [foolbox.attacks.HopSkipJumpAttack(constraint=norm)]
        for name, model in {"bare": bare, **hiding}.items():
            cells = [cell for attack in (None, *peers) for cell in _timed(model, test, eps, norm, attack)]
            print(f"| {norm} | {eps:g} | {name} | {' | '.join(cells)} |", flush=True)


def _trained(train: Split, seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    network = aeshield.MLP(image_shape=train.image_shape, n_classes=10)
    aeshield.fit(network, train, epochs=10, batch_size=200, seed=seed)
    return network.requires_grad_(False)


def _hot(logits: Tensor) -> Tensor:
    return one_hot(logits.argmax(dim=1), logits.shape[1]).float()


def _timed(model: Any, test: Split, eps: float, norm: Any, attack: Any) -> tuple[str, str]:
    start = time.perf_counter()
    (outcome,) = aeshield.evaluate(model, test, eps=eps, norm=norm, attack=attack)
    return f"{100 * outcome.accuracy:.1f}", f"{time.perf_counter() - start:.0f}"


if __name__ == "__main__":
    main()
