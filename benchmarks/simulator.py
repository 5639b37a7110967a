"""Time the simulator beside its peers, in one run, after checking that their outputs agree.

Goal: a `vqc100` training step takes at most 1.1× as long as the yardstick's. The exit status says whether it does.
"""

import argparse
import copy
import runpy
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import pennylane as qml
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from aeshield.classifiers.vqc import VQC
from aeshield.defenses.qae import QAE

GOAL = 1.1


class DefaultQubit(nn.Module):
    """The classifier as PennyLane's users write it, with torch's backpropagation."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.weights = nn.Parameter(weights.detach().clone())

    def forward(self, images: Tensor) -> Tensor:
        wires = range(self.weights.shape[1])

        @qml.qnode(qml.device("default.qubit", wires=wires), interface="torch", diff_method="backprop")
        def circuit() -> list[object]:
            qml.AmplitudeEmbedding(images, wires, normalize=True)
            qml.StronglyEntanglingLayers(self.weights, wires)
            return [qml.expval(qml.Z(wire)) for wire in wires]

        return torch.stack(circuit(), 1).float()


def least_seconds(runs: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Take turns, so that a busy machine slows every run alike."""
    least = dict.fromkeys(runs, float("inf"))
    for _ in range(repeats):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            least[name] = min(least[name], time.perf_counter() - start)
    return least


def training_step(model: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    weights = model.get_parameter("weights")
    weights.data.neg_()  # as in training, no step sees the weights of the last, so nothing is reused
    logits = model(images)
    return logits, torch.autograd.grad(cross_entropy(logits, labels), weights)[0]


def input_gradient(model: nn.Module, images: Tensor) -> Tensor:
    images = images.detach().requires_grad_()
    outputs = model(images)
    total = outputs[0].sum() + outputs[1].sum() if isinstance(model, QAE) else outputs.sum()
    return torch.autograd.grad(total, images)[0]


def compare_step(n_layers: int, name: str, make_peer: Callable[[Tensor], nn.Module], repeats: int) -> float:
    """Print a row, and return our time over the peer's."""
    ours = VQC(n_qubits=10, n_layers=n_layers, n_classes=10)
    images, labels = torch.rand(256, 1024), torch.randint(10, (256,))
    models = {"ours": ours, name: make_peer(ours.weights)}
    steps = {key: partial(training_step, model, images, labels) for key, model in models.items()}
    torch.testing.assert_close(steps["ours"](), steps[name](), rtol=0, atol=1e-5)
    our_time, peer_time = least_seconds(steps, repeats).values()
    ratio = our_time / peer_time
    print(f"| vqc{n_layers} | {name} | {1e3 * our_time:.1f} | {1e3 * peer_time:.1f} | {ratio:.3g} |", flush=True)
    return ratio


def time_frozen(name: str, model: VQC | QAE) -> None:
    model.requires_grad_(False)
    model(torch.rand(4096, *model.image_shape))  # a long attack has paid for its matrix
    for batch in (30, 1000):
        images = torch.rand(batch, *model.image_shape)
        torch.testing.assert_close(model(images), copy.deepcopy(model).requires_grad_()(images), rtol=0, atol=1e-5)
        runs = {"inference": partial(model, images), "gradient": partial(input_gradient, model, images)}
        cells = [f"{1e6 * seconds / batch:.1f}" for seconds in least_seconds(runs, 9).values()]
        print("|", " | ".join([name, str(model.n_qubits), str(batch), *cells]), "|", flush=True)


def time_qae_step() -> None:
    model, images = QAE(n_qubits=10, n_layers=4), torch.rand(64, 1024)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)

    def step() -> None:
        optimizer.zero_grad()
        model.loss(images, images).backward()
        optimizer.step()

    print(f"\nQAE training step with Adam, batch 64: {1e3 * least_seconds({'qae': step}, 200)['qae']:.2f} ms")


def load_yardstick(path: Path) -> Callable[[Tensor], nn.Module]:
    yardstick = runpy.run_path(str(path))["Yardstick"]

    def make(weights: Tensor) -> nn.Module:
        model = yardstick(len(weights))
        model.weights.data.copy_(weights.detach())
        return model

    return make


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yardstick", type=Path, help="a file that defines the module `Yardstick(n_layers)`")
    parser.add_argument("--no-pennylane", action="store_true", help="skip default.qubit, which needs about 7 GB")
    options = parser.parse_args()
    torch.manual_seed(0)

    print(f"{torch.get_num_threads()} threads\n")
    print("| training step, batch 256 | peer | ours, ms | peer, ms | ours / peer |\n|---|---|--:|--:|--:|")
    ratios = []
    if options.yardstick:
        make = load_yardstick(options.yardstick)
        ratios = [compare_step(n_layers, "yardstick", make, repeats=25) for n_layers in (100, 300)]
    if not options.no_pennylane:
        compare_step(100, "default.qubit", DefaultQubit, repeats=3)

    print("\n| frozen | qubits | batch | inference, µs an image | with input gradient |\n|---|--:|--:|--:|--:|")
    for n_qubits, n_layers in ((4, 10), (10, 100), (10, 300), (14, 10)):
        time_frozen(f"vqc{n_layers}", VQC(n_qubits=n_qubits, n_layers=n_layers, n_classes=min(n_qubits, 10)))
    time_frozen("qae, 4 layers", QAE(n_qubits=10, n_layers=4))
    time_qae_step()
    if ratios and ratios[0] > GOAL:
        raise SystemExit(f"The vqc100 step takes {ratios[0]:.2f}× the yardstick's time; the goal is {GOAL}×.")


if __name__ == "__main__":
    main()
