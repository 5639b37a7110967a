"""Time a training step of re-uploading circuits beside PennyLane, after checking that values and gradients agree.

Goals: 20× `default.qubit` on 8 qubits and 32 layers, built as a `VQC` or converted, and 5× `default.mixed` on 6 noisy
qubits. The exit status says whether they hold.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import pennylane as qml
import torch
from simulators.on_torch import gradient_task
from simulators.points import Task
from simulators.timing import time_task
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from aeshield import VQC, from_pennylane
from aeshield.quantum.noise import with_noise

DEPOLARIZING = 0.01
MIXED_CHUNK = 32  # images at a time: `default.mixed` keeps a density matrix for every gate


def torch_layer(vqc: VQC, noisy: bool) -> nn.Module:
    """Write the VQC's circuit as PennyLane's users do, with torch's backpropagation."""
    wires = range(vqc.n_qubits)

    @qml.qnode(qml.device("default.mixed" if noisy else "default.qubit", wires=wires), diff_method="backprop")
    def circuit(inputs: Tensor, weights: Tensor, scale: Tensor, bias: Tensor) -> list[object]:
        for layer in range(vqc.n_layers):
            qml.AngleEmbedding(scale[layer] * inputs + bias[layer], wires, rotation="Y")
            qml.StronglyEntanglingLayers(weights[layer, None], wires, ranges=[layer % (len(wires) - 1) + 1])
            for wire in wires if noisy else ():
                qml.DepolarizingChannel(DEPOLARIZING, wire)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    weights = {name.removeprefix("uploads."): value.detach().clone() for name, value in vqc.named_parameters()}
    return qml.qnn.TorchLayer(circuit, {name: value.shape for name, value in weights.items()}, weights)


def training_step(model: nn.Module, images: Tensor, labels: Tensor, chunk: int) -> list[Tensor]:
    """Return the logits and the gradients. As in training, no step sees the weights of the last."""
    model.get_parameter("weights").data.neg_()
    model.zero_grad()
    logits = []
    for some_images, some_labels in zip(images.split(chunk), labels.split(chunk), strict=True):
        logits.append(model(some_images))
        (cross_entropy(logits[-1], some_labels, reduction="sum") / len(images)).backward()
    return [torch.cat(logits), *(parameter.grad for parameter in model.parameters())]


def compare(n_qubits: int, n_layers: int, noisy: bool, clock: Callable[[], float]) -> float:
    """Print a row for each way of building the circuit, and return the lesser speed-up."""
    noise = {"depolarizing": DEPOLARIZING} if noisy else None
    vqc = VQC(n_qubits=n_qubits, n_layers=n_layers, n_classes=n_qubits, encoding="reuploading", noise=noise)
    images, labels, layer = torch.rand(256, n_qubits), torch.randint(n_qubits, (256,)), torch_layer(vqc, noisy)
    models = {"VQC": vqc, "from_pennylane": from_pennylane(layer, images[:2])}
    step = partial(training_step, images=images, labels=labels)
    expected, _, peer_time, _ = time_task(Task(partial(step, layer, chunk=MIXED_CHUNK if noisy else 256)), clock)
    ratios = []
    for name, model in models.items():
        answers, _, our_time, _ = time_task(Task(partial(step, model, chunk=256)), clock)
        torch.testing.assert_close(answers, expected, rtol=0, atol=5e-5)
        ratios.append(peer_time / our_time)
        cells = [f"{n_qubits} × {n_layers}", name, layer.qnode.device.name, f"{1e3 * our_time:.1f}"]
        print("|", " | ".join([*cells, f"{1e3 * peer_time:.0f}", f"{ratios[-1]:.0f}×"]), "|", flush=True)
    return min(ratios)


def time_noise(clock: Callable[[], float]) -> None:
    """Print what each kind of noise costs a frozen 10-qubit VQC."""
    vqc, images = VQC(n_qubits=10, n_layers=20, n_classes=10).requires_grad_(False), torch.rand(256, 1024)
    channel = {"depolarizing": DEPOLARIZING}
    print("\n| frozen VQC, 10 × 20 | first call, s | then ms an image, with its gradient |\n|---|--:|--:|")
    for name, options, batch in [
        ("exact", {}, 256),
        ("1,000 shots", {"shots": 1000}, 256),
        ("channels", {"noise": channel}, 256),
        ("channels and shots", {"noise": channel, "shots": 1000}, 2),
    ]:
        model, some = with_noise(vqc, **options), images[:batch].requires_grad_()
        _, first, later, _ = time_task(gradient_task(model, some, None, [some]), clock)
        print(f"| {name} | {first:.2f} | {1e3 * later / batch:.3g} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noisy-layers", type=int, default=8, help="the depth of the noisy circuit")
    parser.add_argument("--cpu-time", action="store_true", help="count the process's CPU time, on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.manual_seed(0)

    print(f"{torch.get_num_threads()} threads\n")
    print("| qubits × layers | built by | peer | ours, ms | peer, ms | speed-up |\n|---|---|---|--:|--:|--:|")
    pure, noisy = compare(8, 32, False, clock), compare(6, options.noisy_layers, True, clock)
    time_noise(clock)
    if pure < 20 or noisy < 5:
        raise SystemExit(f"The speed-ups are {pure:.1f}× and {noisy:.1f}×; the goals are 20× and 5×.")


if __name__ == "__main__":
    main()
