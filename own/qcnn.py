"""An example of a model of your own, which the preset `grid` uses: a quantum convolutional network in PennyLane."""

import math

import pennylane as qml
import torch

import aeshield


class QCNN(torch.nn.Sequential):
    """Two rounds of convolution and pooling on an image's amplitudes, then a linear head on the wires that are left."""

    def __init__(self, image_shape: tuple[int, ...], n_classes: int) -> None:
        n_pixels = math.prod(image_shape)
        n_wires = (n_pixels - 1).bit_length()
        left = list(range(n_wires))[::4]

        @qml.qnode(qml.device("default.qubit", wires=n_wires))
        def circuit(inputs: torch.Tensor, filters: torch.Tensor, pools: torch.Tensor) -> object:
            qml.AmplitudeEmbedding(inputs, range(n_wires), pad_with=0.0, normalize=True)
            wires = list(range(n_wires))
            for depth in range(2):
                for index in range(len(wires) - 1):
                    qml.StronglyEntanglingLayers(filters[depth, index], wires[index : index + 2])
                for index, (kept, dropped) in enumerate(zip(wires[::2], wires[1::2], strict=False)):
                    qml.CRY(pools[depth, index], [dropped, kept])
                wires = wires[::2]
            return qml.probs(left)

        layer = qml.qnn.TorchLayer(circuit, {"filters": (2, n_wires - 1, 1, 2, 3), "pools": (2, n_wires // 2)})
        fast = aeshield.from_pennylane(layer, torch.rand(2, n_pixels))  # the layer itself works too, far more slowly
        super().__init__(torch.nn.Flatten(), fast, torch.nn.Linear(2 ** len(left), n_classes))
