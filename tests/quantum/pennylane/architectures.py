"""Circuits in the style of public papers and demos, each written here from its description.

An entry of `ARCHITECTURES` is a function of inputs and weights, its number of features, and its weights' shapes.
"""

import math
from itertools import combinations, pairwise

import numpy as np
import pennylane as qml
import torch

ARCHITECTURES = {}


def architecture(n_features, *, batches=True, **shapes):
    def register(function):
        ARCHITECTURES[function.__name__] = function, n_features, shapes, batches
        return function

    return register


def zs(wires):
    return [qml.expval(qml.Z(wire)) for wire in wires]


def su4(w, wires):
    """Vatan and Williams's general gate on two wires."""
    first, second = wires
    qml.U3(*w[0:3], first)
    qml.U3(*w[3:6], second)
    qml.CNOT(wires)
    qml.RY(w[6], first)
    qml.RZ(w[7], second)
    qml.CNOT([second, first])
    qml.RY(w[8], first)
    qml.CNOT(wires)
    qml.U3(*w[9:12], first)
    qml.U3(*w[12:15], second)


def qcnn(wires, convolve, pool):
    for depth in range(int(math.log2(len(wires)))):
        for pair in pairwise(wires):
            convolve(depth, list(pair))
        for kept, dropped in zip(wires[::2], wires[1::2], strict=True):
            pool(depth, dropped, kept)
        wires = wires[::2]


@architecture(16, filters=(2, 15), pools=(2, 2))
def qcnn_with_controlled_pooling(inputs, filters, pools):
    """Hur, Kim and Park (2022)."""

    def pool(depth, dropped, kept):
        qml.CRZ(pools[depth, 0], [dropped, kept])
        qml.X(dropped)
        qml.CRX(pools[depth, 1], [dropped, kept])

    qml.AmplitudeEmbedding(inputs, range(4), normalize=True)
    qcnn(range(4), lambda depth, pair: su4(filters[depth], pair), pool)
    return qml.probs(0)


@architecture(13, filters=(2, 9), pools=(2, 3))
def qcnn_with_measured_pooling(inputs, filters, pools):
    """Cong, Choi and Lukin (2019), with the gates of Caro et al. (2022)."""

    def convolve(depth, pair):
        w = filters[depth]
        qml.U3(*w[:3], pair[0])
        qml.IsingXX(w[3], pair)
        qml.IsingYY(w[4], pair)
        qml.IsingZZ(w[5], pair)
        qml.U3(*w[6:], pair[1])

    qml.AmplitudeEmbedding(inputs, range(4), pad_with=0.5)
    qcnn(range(4), convolve, lambda depth, dropped, kept: qml.cond(qml.measure(dropped), qml.U3)(*pools[depth], kept))
    return qml.probs(0)


@architecture(4, filters=(2, 15), pools=(2, 2, 3))
def qcnn_with_two_branches(inputs, filters, pools):
    def pool(depth, dropped, kept):
        outcome = qml.measure(dropped)
        qml.cond(outcome == 0, qml.Rot)(*pools[depth, 0], kept)
        qml.cond(outcome == 1, qml.Rot)(*pools[depth, 1], kept)

    qml.AngleEmbedding(inputs, range(4), rotation="Y")
    qcnn(range(4), lambda depth, pair: qml.SpecialUnitary(filters[depth] / 4, pair), pool)
    return qml.expval(qml.X(0)), qml.expval(qml.Z(0))


@architecture(4, filters=(2, 15))
def qcnn_that_traces_out(inputs, filters):
    qml.AngleEmbedding(inputs, range(4))
    qcnn(range(4), lambda depth, pair: qml.ArbitraryUnitary(filters[depth], pair), lambda *_: None)
    return zs([0])


@architecture(4, weights=(2, 3))
def qubit_reuse(inputs, weights):
    """A wire is measured, reset and used again (Huggins et al., 2019)."""
    qml.RY(inputs[..., 0], 0)
    for step in range(2):
        qml.RY(inputs[..., 1 + step], 1)
        qml.CRot(*weights[step], [1, 0])
        outcome = qml.measure(1, reset=True)
        qml.cond(outcome, qml.RX, qml.RZ)(inputs[..., 3], 0)
    return [qml.expval(qml.Y(0)), qml.expval(outcome)]


@architecture(3, batches=False, weights=(2, 3, 3))
def post_selection(inputs, weights):
    qml.AngleEmbedding(inputs, range(3), rotation="Y")
    qml.StronglyEntanglingLayers(weights, range(3))
    qml.measure(2, postselect=0)
    return zs(range(2))


def block(weights, wires):
    qml.RY(weights[0], wires[0])
    qml.RY(weights[1], wires[1])
    qml.CNOT(wires)


@architecture(4, weights=(3, 2))
def tree_tensor_network(inputs, weights):
    """Grant et al. (2018)."""
    qml.AngleEmbedding(math.pi * inputs, range(4), rotation="Y")
    qml.TTN(range(4), 2, block, 2, weights)
    return zs([3])


@architecture(4, batches=False, weights=(3, 2))
def matrix_product_state_of_bits(inputs, weights):
    qml.BasisState((inputs > 0.5).long(), range(4))
    qml.MPS(range(4), 2, block, 2, weights)
    return zs([3])


@architecture(4, weights=(5, 2))
def mera(inputs, weights):
    qml.AngleEmbedding(inputs, range(4))
    qml.MERA(range(4), 2, block, 2, weights)
    return zs([1])


@architecture(3, weights=(2, 3, 3))
def iqp(inputs, weights):
    """Havlíček et al. (2019), read by its parity."""
    qml.IQPEmbedding(inputs, range(3), n_repeats=2)
    qml.StronglyEntanglingLayers(weights, range(3), imprimitive=qml.CZ)
    return [qml.expval(qml.Z(0) @ qml.Z(1) @ qml.Z(2))]


@architecture(3, weights=(3, 3))
def zz_map_with_real_amplitudes(inputs, weights):
    for _ in range(2):
        for wire in range(3):
            qml.H(wire)
            qml.PhaseShift(2 * inputs[..., wire], wire)
        for first, second in combinations(range(3), 2):
            qml.CNOT([first, second])
            qml.PhaseShift(2 * (math.pi - inputs[..., first]) * (math.pi - inputs[..., second]), second)
            qml.CNOT([first, second])
    for depth, layer in enumerate(weights):
        for wire in (1, 0) if depth else ():
            qml.CNOT([wire, wire + 1])
        qml.AngleEmbedding(layer, range(3), rotation="Y")
    return qml.probs(range(3))


@architecture(3, scales=(3, 3), biases=(3, 3))
def reuploading_on_one_qubit(inputs, scales, biases):
    """Pérez-Salinas et al. (2020): the fidelity with each class's state."""
    for scale, bias in zip(scales, biases, strict=True):
        qml.Rot(*(scale * inputs + bias).unbind(-1), 0)
    states = [np.array([math.cos(turn), np.exp(2j * turn) * math.sin(turn)]) for turn in (0, 1, 2)]
    return [qml.expval(qml.Hermitian(np.outer(state, state.conj()), 0)) for state in states]


@architecture(5, matrix=(3, 5), bias=3, weights=(2, 3))
def dressed(inputs, matrix, bias, weights):
    """Mari et al. (2020), with the first classical layer inside."""
    angles = torch.tanh(inputs @ matrix.T + bias) * math.pi / 2
    for wire in range(3):
        qml.H(wire)
        qml.RY(angles[..., wire], wire)
    qml.BasicEntanglerLayers(weights, range(3), rotation=qml.RY)
    return zs(range(3))


@architecture(4, weights=(1, 6))
def quanvolution(inputs, weights):
    """Henderson et al. (2020): the filter of one 2×2 patch."""
    qml.AngleEmbedding(math.pi * inputs, range(4), rotation="Y")
    qml.RandomLayers(weights, range(4), seed=3)
    return zs(range(4))


@architecture(4, weights=(2, 3))
def metric_learning(inputs, weights):
    """Lloyd et al. (2020): a SWAP test of two embedded inputs."""
    qml.QAOAEmbedding(inputs[..., :2], weights, [1, 2])
    qml.QAOAEmbedding(inputs[..., 2:], weights, [3, 4])
    qml.H(0)
    qml.CSWAP([0, 1, 3])
    qml.CSWAP([0, 2, 4])
    qml.H(0)
    return zs([0])


@architecture(8)
def swap_test_of_amplitudes(inputs):
    qml.H(0)
    qml.AmplitudeEmbedding(inputs[..., :4], [1, 2], normalize=True)
    qml.AmplitudeEmbedding(inputs[..., 4:], [3, 4], normalize=True)
    qml.CSWAP([0, 1, 3])
    qml.CSWAP([0, 2, 4])
    qml.H(0)
    return zs([0])


@architecture(6, weights=(2, 2, 3))
def trained_kernel(inputs, weights):
    """Hubregtsen et al. (2022): one input's circuit, and then the other's inverse."""

    def embed(features):
        for turns, links in weights:
            for wire in range(3):
                qml.H(wire)
                qml.RZ(features[..., wire], wire)
                qml.RY(turns[wire], wire)
            for wire in range(3):
                qml.CRZ(links[wire], [wire, (wire + 1) % 3])

    embed(inputs[..., :3])
    qml.adjoint(embed)(inputs[..., 3:])
    return [qml.expval(qml.Projector([0, 0, 0], range(3)))]


@architecture(8, weights=(1, 2, 3))
def kernel_of_amplitudes(inputs, weights):
    qml.AmplitudeEmbedding(inputs[..., :4], range(2), normalize=True)
    qml.StronglyEntanglingLayers(weights, range(2))
    qml.adjoint(qml.AmplitudeEmbedding)(inputs[..., 4:], range(2), normalize=True)
    return qml.probs(range(2))


@architecture(4, batches=False, weights=(2, 2, 3))
def circuit_centric(inputs, weights):
    """Schuld et al. (2020), with Möttönen's preparation and a constant bias."""
    qml.MottonenStatePreparation(inputs / torch.linalg.norm(inputs), range(2))
    qml.StronglyEntanglingLayers(weights, range(2))
    return [qml.expval(0.5 * qml.Z(0) + 0.2 * qml.I(0))]


@architecture(3, weights=(2, 3))
def readout_qubit(inputs, weights):
    """Farhi and Neven (2018)."""
    qml.AngleEmbedding(inputs, range(3))
    qml.X("out")
    qml.H("out")
    for gate, layer in zip((qml.IsingXX, qml.IsingZZ), weights, strict=True):
        for wire in range(3):
            gate(layer[wire], [wire, "out"])
    return [qml.expval(qml.Y("out")), qml.var(qml.X("out") + 0.5 * qml.Z(0) @ qml.Y("out"))]


@architecture(8, weights=(2, 3, 3))
def autoencoder(inputs, weights):
    """Romero, Olson and Aspuru-Guzik (2017): how near the trash is to a reference state."""
    qml.AmplitudeEmbedding(inputs, range(3), normalize=True)
    qml.StronglyEntanglingLayers(weights, range(3))
    bell = qml.Projector(np.array([1, 0, 0, 1j]) / math.sqrt(2), [2, 0])
    return [qml.expval(bell), qml.expval(2 * bell + qml.Z(1)), qml.var(bell)]


@architecture(4, generators=(2, 4, 4))
def trained_unitaries(inputs, generators):
    """Kiani et al. (2022): each gate is the exponential of a free matrix."""
    qml.AngleEmbedding(inputs[..., :3], range(3), rotation="Y")
    for generator, wires in zip(generators, ([2, 0], [1, 2]), strict=True):
        hermitian = torch.complex(generator + generator.T, generator - generator.T).to(torch.complex128)
        qml.QubitUnitary(torch.linalg.matrix_exp(0.2j * hermitian), wires)
        qml.RX(inputs[..., 3], 2)
    return [qml.expval(qml.X(0) @ qml.Y(2)), qml.expval(qml.Z(2))]


@architecture(4, weights=(2, 3))
def orthogonal_pyramid(inputs, weights):
    """Kerenidis, Landman and Mathur (2021): a unary loader, and then turns that keep the Hamming weight."""
    qml.X(0)
    for layer in (inputs.unbind(-1)[:3], *weights):
        for wire, angle in enumerate(layer):
            qml.SingleExcitation(angle, [wire, wire + 1])
    return zs(range(4))


@architecture(3, first=3, weights=(2, 2, 2))
def two_design_under_a_hamiltonian(inputs, first, weights):
    """Cerezo et al. (2021), with the energy of an Ising chain."""
    qml.AngleEmbedding(torch.arcsin(inputs.clamp(-0.99, 0.99)), range(3))
    qml.SimplifiedTwoDesign(first, weights, range(3))
    words = [qml.Z(0) @ qml.Z(1), qml.Z(1) @ qml.Z(2), qml.X(0), qml.X(1), qml.Y(2)]
    return [qml.expval(qml.Hamiltonian([1, 1, -0.5, -0.5, 0.3], words))]
