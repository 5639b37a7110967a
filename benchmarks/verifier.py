"""Compare our bounds for networks with those of auto_LiRPA, a public verifier, on the default run's models.

Goal: the same interval bounds, linear bounds that are no looser, and as many images proved as by its α-CROWN.
Run `make repro` first, and install the peers as benchmarks/requirements.txt says.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import aeshield
from aeshield.certificates.intervals import Bounded, interval_leads
from aeshield.certificates.reading import read_model
from aeshield.certificates.steps import Box
from aeshield.core.layers import Dense

CASES = [("mlp", 0.01), ("mlp", 0.03), ("substitute", 0.02), ("cnn", 0.03)]


def import_peer():
    """auto_LiRPA 0.3, the last on PyPI, asks NumPy and torch for names that have moved."""
    import torch.onnx.symbolic_helper
    import torch.onnx.utils
    from torch.onnx._internal.torchscript_exporter import _globals, symbolic_helper, utils

    sys.modules["numpy.lib.arraysetops"] = np
    torch.onnx.utils._optimize_graph = utils._optimize_graph
    torch.onnx.symbolic_helper._set_opset_version = lambda v: setattr(_globals.GLOBALS, "export_onnx_opset_version", v)
    torch._C.Node.__getitem__ = symbolic_helper._node_get
    import auto_LiRPA

    return auto_LiRPA


def in_plain_layers(model: nn.Module) -> nn.Sequential:
    layers = list(model.layers)
    if model.kind == "mlp":
        layers = [nn.Flatten(), *(each for layer in layers for each in (layer, nn.ReLU()))][:-1]
    for layer in layers:
        layer.__class__ = nn.Linear if type(layer) is Dense else type(layer)
    return nn.Sequential(*(nn.ReLU() if type(layer) is nn.ReLU else layer for layer in layers))


def peers_leads(model: nn.Module, box: Box, labels: Tensor, method: str) -> Tensor:
    peer, (low, high) = import_peer(), (end.float() for end in box.ends)
    bounded = peer.BoundedModule(model, low, bound_opts={"sparse_features_alpha": False, "sparse_spec_alpha": False})
    inputs = peer.BoundedTensor(box.centre.float(), peer.PerturbationLpNorm(norm=np.inf, x_L=low, x_U=high))
    differences = torch.eye(10)[labels, None] - torch.eye(10)
    return bounded.compute_bounds(x=(inputs,), C=differences, method=method, bound_upper=False)[0].detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="a run's data folder")
    parser.add_argument("--images", type=int, default=100, help="a fifth as many for the CNN")
    options = parser.parse_args()
    test = aeshield.load_dataset(options.data / "datasets/mnist.safetensors").test
    print("| model | eps | images | intervals: largest difference | lines: ours less theirs, least and mean ", end="")
    print("| proved by us | by α-CROWN | seconds |\n" + "|---" * 8 + "|")
    for name, eps in CASES:
        model = aeshield.load(options.data / f"models/mnist/0/{name}.safetensors")
        sample = test[: options.images // (5 if name == "cnn" else 1)].resized(model.image_shape)
        model, images, labels = in_plain_layers(model), sample.images, sample.labels
        box = Box.between((images - eps).clamp(0, 1).double(), (images + eps).clamp(0, 1).double())
        network = read_model(model, images).network
        with torch.no_grad():
            intervals = interval_leads(network, box, labels, rounding=False) - peers_leads(model, box, labels, "IBP")
            lines = Bounded.of(network, box, rounding=False, refining=True).leads(labels)
            lines -= peers_leads(model, box, labels, "CROWN")
        started = time.perf_counter()
        ours = int(aeshield.certify(model, images, labels, eps).proved.sum())
        between = time.perf_counter()
        theirs = int(((peers_leads(model, box, labels, "CROWN-Optimized") <= 0).sum(1) == 1).sum())
        print(
            f"| `{name}` | {eps} | {len(labels)} | {intervals.abs().max():.0e} | {lines.min():.0e}, {lines.mean():.0e} "
            f"| {ours} | {theirs} | {between - started:.1f} and {time.perf_counter() - between:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
