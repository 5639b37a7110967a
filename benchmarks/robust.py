"""Check the robust preset's figures by other means, and count the gates of `qae_hidden`'s encoder.

Goal: standard AutoAttack leaves at most 1 point less than the strong suite does, on the same 500 test images.
Run `make repro PRESET=robust` first, and install the peers as benchmarks/requirements.txt says.
"""

import stages  # noqa: F401  # isort: skip  # sets the process up as the pipeline does, for the peers too

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import aeshield
from aeshield.datasets.store import Split
from aeshield.evaluation import score

MODELS = ("qae_hidden", "robust_hidden_mlp", "robust_hidden_vqc")


def budget_of(dataset: str, name: str) -> float:
    return 0.3 if dataset == "mnist" and name != "qae_hidden" else 0.1


def autoattack(model: nn.Module, test: Split, eps: float) -> Tensor:
    from pyautoattack import AutoAttack

    peer = AutoAttack(model, norm="Linf", eps=eps, version="standard", seed=0)
    examples = peer.run_standard_evaluation(test.images, test.labels, batch_size=500)[0]
    return score(model, examples, test.labels).correct


def behind_the_sigmoid(model: nn.Module, test: Split, eps: float) -> Tensor:
    """Attack the sigmoid's outputs, where nothing is steep. It is monotone, so each pixel's range maps to a range."""
    encoder, right = model.front.autoencoder, []
    for image, label in zip(test.images.split(1), test.labels.split(1), strict=True):
        low, high = ((encoder.contrast * ((image + side).clamp(0, 1) - 0.5)).sigmoid() for side in (-eps, eps))

        def rest(places: Tensor, low: Tensor = low, high: Tensor = high) -> Tensor:
            return model.classifier(encoder.layers(torch.lerp(low, high, places))[:, None, None])

        middle, attack = torch.full_like(image, 0.5), aeshield.APGD(steps=50, rivals=9)
        right.append(aeshield.evaluate(rest, middle, label, 0.5, attack=attack)[0].correct)
    return torch.cat(right)


def encoder_gates(model: nn.Module) -> dict[str, int]:
    """Compile the encoder's adjoint, an isometry from the latent wires to all, with Qiskit (Iten et al.)."""
    from qiskit import QuantumCircuit, transpile
    from qiskit.circuit.library import Isometry

    encoder = model.front.autoencoder.double()
    columns = np.zeros((2**encoder.n_qubits, len(encoder.rows)))
    columns[: encoder.rows.shape[1]] = encoder.basis.T
    circuit = QuantumCircuit(encoder.n_qubits)
    circuit.append(Isometry(columns, 0, 0), range(encoder.n_qubits))
    return dict(transpile(circuit, basis_gates=["u", "cx"], optimization_level=1).count_ops())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("runs/robust/data"), help="a run's data folder")
    parser.add_argument("--datasets", nargs="+", default=["mnist", "fashion_mnist"])
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--gates", action="store_true", help="only count the gates")
    options = parser.parse_args()
    if options.gates:
        print(encoder_gates(aeshield.load(options.data / "models/mnist/0/qae_hidden.safetensors")))
        return

    print(
        "| dataset | model | eps | suite % | AutoAttack % | behind the sigmoid % | worst of all % |\n"
        + "|---" * 7
        + "|"
    )
    for dataset in options.datasets:
        test = aeshield.load_dataset(options.data / f"datasets/{dataset}.safetensors").test[: options.images]
        for name in options.models:
            model, eps = (
                aeshield.load(options.data / f"models/{dataset}/0/{name}.safetensors"),
                budget_of(dataset, name),
            )
            right = [aeshield.evaluate(model, test.images, test.labels, eps)[0].correct, autoattack(model, test, eps)]
            if getattr(model.front.autoencoder, "contrast", 0):
                right.append(behind_the_sigmoid(model, test, eps))
            *each, worst = (f"{100 * hits.double().mean():.1f}" for hits in [*right, torch.stack(right).all(0)])
            print("|", " | ".join([dataset, f"`{name}`", str(eps), *[*each, ""][:3], worst]), "|", flush=True)


if __name__ == "__main__":
    main()
