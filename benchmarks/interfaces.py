"""Time each shell command and each public function on a small and a large input, and print a Markdown table.

Goals: `--help` in under 0.3 s, and no function that costs more an image on the large input than on the small one,
beyond what its larger images and circuit explain.
"""

import argparse
import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pennylane as qml
import torch
from PIL import Image
from qiskit import qasm3
from qiskit.circuit.library import real_amplitudes, zz_feature_map

import aeshield
from aeshield.cli.commands import app

REPO = Path(__file__).parents[1]
EPS = [0.05, 0.1]
NOT_TIMED = {"Attack", "Budget", "Outcome", "Verdict"}  # a base class and three records, which every attack here uses

Cases = dict[str, tuple[str, Callable[[], object]]]  # by name: what is done, and doing it


@dataclass(frozen=True)
class Size:
    side: int
    classes: int
    layers: int
    images: int  # of the training set, and of the test set
    attacked: int
    pictures: int

    def __str__(self) -> str:
        return (
            f"{self.images:,} training and as many test images of {self.side}×{self.side} in {self.classes} classes, "
            f"of which {self.attacked:,} are the sample; {self.pictures:,} picture files; {self.layers} layers"
        )


SMALL = Size(side=8, classes=2, layers=2, images=200, attacked=20, pictures=10)
LARGE = Size(side=28, classes=10, layers=20, images=10_000, attacked=100, pictures=2000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the small input only")
    sizes = {"small": SMALL} if parser.parse_args().quick else {"small": SMALL, "large": LARGE}
    rows: dict[str, list[str]] = {}
    for size in sizes.values():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_inputs(size)
            functions, commands = function_cases(size), command_cases(size)
            name_the_untimed(functions, commands)
            for name, (work, run) in (functions | commands).items():
                # A first call compiles or imports. A command pays for its imports each time, as it does for a user.
                calls = 2 if size is SMALL and name in functions else 1
                rows.setdefault(name, [f"`{name}`", work]).append(f"{min(seconds(run) for _ in range(calls)):.3g}")
    print(*(f"- {name}: {size}." for name, size in sizes.items()), "", sep="\n")
    header = ["call", "work", *(f"{name} (s)" for name in sizes)]
    for row in [header, ["---", "---", *["--:"] * len(sizes)], *rows.values()]:
        print(f"| {' | '.join(row)} |")


def write_inputs(size: Size) -> None:
    """Write noisy copies of one random image a class, as arrays and as pictures."""
    generator = np.random.default_rng(0)
    labels = np.arange(2 * size.images) % size.classes
    patterns = 200 * (generator.random((size.classes, size.side, size.side)) < 0.3)
    images = (patterns[labels] + generator.integers(0, 56, (len(labels), size.side, size.side))).astype(np.uint8)
    (x_train, x_test), (y_train, y_test) = np.split(images, 2), np.split(labels, 2)
    np.savez("data.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    Path("pictures").mkdir()
    for index, image in enumerate(x_test[: size.pictures]):
        Image.fromarray(image).save(f"pictures/{index}.png")


def function_cases(size: Size) -> Cases:
    """Later cases use what earlier ones trained and saved."""
    torch.manual_seed(0)
    data = aeshield.load_dataset("data.npz")
    train, images, sample = data.train, data.test.images, data.test[: size.attacked]
    shape: dict[str, Any] = dict(image_shape=train.image_shape)
    task: dict[str, Any] = dict(shape, n_classes=size.classes)
    vqc = aeshield.VQC(**task, n_layers=size.layers, logit_scale=10)
    qae, mlp = aeshield.QAE(**shape, n_layers=size.layers), aeshield.MLP(**task)
    hidden = aeshield.Hidden(
        **task, encoder={"kind": "autoencoder", "hidden": [64], "bottleneck": 16}, head={"kind": "mlp"}
    )
    defense = aeshield.Defense(front=qae, classifier=vqc)
    noisy = partial(aeshield.with_noise, vqc, shots=1000, noise=aeshield.Noise(readout=0.01))
    own = aeshield.Own(torch.nn.Flatten, **shape)
    layer, pixels = torch_layer(vqc), sample.images.flatten(1)
    parts = zz_feature_map(vqc.n_qubits), real_amplitudes(vqc.n_qubits, reps=size.layers)
    qasm, inputs = qasm3.dumps(parts[0].compose(parts[1])), [f"_x_{wire}_" for wire in range(vqc.n_qubits)]
    outcomes = aeshield.evaluate(mlp, sample.images, sample.labels, EPS, attack=aeshield.FGSM())
    attack = partial(aeshield.evaluate, vqc, sample.images, sample.labels, EPS)
    fit = partial(aeshield.fit, inputs=train.images, targets=train.labels, epochs=1, lr=0.05)

    def answer(model: Callable[[torch.Tensor], object]) -> tuple[str, Callable[[], object]]:
        return "answer the test images", torch.no_grad()(lambda: [model(batch) for batch in images.split(1000)])

    def on_pennylane() -> None:
        aeshield.set_backend("pennylane")
        vqc(sample.images[:8].detach())
        aeshield.set_backend("numba")

    attacks = ["FGSM", "PGD", "MomentumPGD", "APGD", "Square", "RayS", "RandomNoise"]
    return {
        "load_dataset": ("read the .npz file", lambda: aeshield.load_dataset("data.npz")),
        "fit": ("train the VQC for an epoch", lambda: fit(vqc)),
        "Adversary": ("train the MLP for an epoch under PGD", lambda: fit(mlp, adversary=aeshield.Adversary(eps=0.1))),
        "save": ("the VQC", lambda: aeshield.save(vqc, "vqc.safetensors", classes=data.classes)),
        "load": ("the VQC", lambda: aeshield.load("vqc.safetensors")),
        "VQC": answer(vqc),
        "QAE": answer(qae),
        "MLP": answer(mlp),
        "CNN": answer(aeshield.CNN(**task)),
        "Hidden": answer(hidden),
        "Defense": answer(defense),
        "Logits": answer(aeshield.Logits(defense)),
        "Normalize": answer(aeshield.Normalize(**shape, mean=0.5, std=0.5)),
        "Own": answer(own),
        "with_noise": ("copy the VQC", noisy),
        "Noise": ("that, and answer the sample with shots and readout error", lambda: noisy()(sample.images)),
        "set_backend": ("the VQC on 8 images, on PennyLane", on_pennylane),
        "adapt": ("probe a function", lambda: aeshield.adapt(lambda batch: mlp(batch).softmax(1), images)),
        "calibrate": ("QAE and VQC, on the test images", lambda: aeshield.calibrate(defense, images)),
        "evaluate": ("the strong suite on the sample, 2 budgets", attack),
        **{name: ("the same, with this attack", partial(attack, attack=getattr(aeshield, name)())) for name in attacks},
        "CarliniWagner": ("the same, in L2", partial(attack, attack=aeshield.CarliniWagner(), norm="l2")),
        "HopSkipJump": ("the same, in L2", partial(attack, attack=aeshield.HopSkipJump(), norm="l2")),
        "certify": ("the sample", lambda: aeshield.certify(vqc, sample.images, sample.labels)),
        "from_pennylane": ("the VQC as a TorchLayer", lambda: aeshield.from_pennylane(layer, pixels[:2])),
        "from_qiskit": (
            "a ZZ feature map and as many layers of `real_amplitudes`",
            lambda: aeshield.from_qiskit(*parts),
        ),
        "from_qasm": ("the same, as OpenQASM 3", lambda: aeshield.from_qasm(qasm, input_params=inputs)),
        "to_qnode": ("export the VQC and run one image", lambda: aeshield.to_qnode(vqc)(images[0])),
        "to_qasm": ("the VQC and one image", lambda: aeshield.to_qasm(vqc, images[0])),
        "plot_curves": (
            "draw a curve a class",
            lambda: aeshield.plot_curves(dict.fromkeys(data.classes, outcomes)).savefig(io.BytesIO()),
        ),
    }


def command_cases(size: Size) -> Cases:
    subject = f"vqc.safetensors data.npz -n {size.attacked}"
    is_small = size is SMALL
    if not is_small:  # a copy, so that the time does not depend on what has been run here
        for name in ("metrics", "plots"):
            shutil.copytree(REPO / name, Path("results", name))
        shutil.copy(REPO / "params.yaml", "results")
    cases = {
        "--help": ("", "--help"),
        "evaluate": ("PGD on the sample", f"evaluate {subject} --attack pgd --out evaluation.json"),
        "predict": ("the picture files", "predict vqc.safetensors pictures --json"),
        "certify": ("the sample", f"certify {subject}"),
        "report": ("of one evaluation; of the default run", f"report {'evaluation.json' if is_small else 'results'}"),
        "init": ("the smoke preset; the default", f"init study{' --preset smoke' * is_small}"),
    }
    found: Cases = {f"aeshield {name}": (work, partial(shell, words)) for name, (work, words) in cases.items()}
    return found | {
        "aeshield repro": ("start, and run one stage that has no work", partial(shell, "repro survey", "study"))
    }


def name_the_untimed(functions: Cases, commands: Cases) -> None:
    offered = {
        f"aeshield {each.callback.__name__}" for each in app.registered_commands if each.callback and not each.hidden
    }
    if missing := (set(dir(aeshield)) - NOT_TIMED - functions.keys()) | (offered - commands.keys()):
        print(f"Not timed: {', '.join(sorted(missing))}.\n")


def torch_layer(vqc: aeshield.VQC) -> torch.nn.Module:
    wires = range(vqc.n_qubits)

    @qml.qnode(qml.device("default.qubit", wires=wires))
    def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> list[object]:
        qml.AmplitudeEmbedding(inputs, wires, pad_with=0, normalize=True)
        qml.StronglyEntanglingLayers(weights, wires)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    return qml.qnn.TorchLayer(circuit, {"weights": tuple(vqc.weights.shape)})


def shell(words: str, folder: str = ".") -> None:
    done = subprocess.run(
        [sys.executable, "-m", "aeshield", *words.split()], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"aeshield {words} failed: {done.stderr}")


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):
        run()
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
