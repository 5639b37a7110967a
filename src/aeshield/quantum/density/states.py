"""Take density matrices, or observables, through a circuit in the Pauli basis."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from aeshield.quantum.chunks import fits, in_chunks, needs_gradient, recomputed
from aeshield.quantum.circuit import Block, Circuit
from aeshield.quantum.density import pauli
from aeshield.quantum.wires import Pass, on_each_wire, passes_of

MAX_NOISY_QUBITS = 10


def probabilities(circuit: Circuit, state: Tensor, weights: Tensor, angles: Tensor) -> Tensor:
    """Map pure states (batch, parts, width) to the probabilities (batch, amplitudes) of the final readings."""
    learns = needs_gradient(weights, angles)

    def run(state: Tensor, angles: Tensor) -> Tensor:
        words = pauli.from_state(state, circuit.n_qubits)
        passes = passes_of(circuit, weights, angles, pauli.rotation, pauli.channel)
        return pauli.to_probabilities(_evolve(words, passes, learns), circuit.n_qubits)

    return _in_chunks(run, circuit, learns, state, angles)


def quadratic_forms(circuit: Circuit, weights: Tensor, observables: Tensor, width: int) -> Tensor:
    """Return the forms (outputs, width, width) that give diagonal observables (amplitudes, outputs) of real states.

    The observables go backwards through the circuit, which has no uploads, so the cost is that of `outputs` images.
    """
    learns = needs_gradient(weights)

    def run(diagonals: Tensor) -> Tensor:
        entanglers, matrices = zip(
            *passes_of(circuit, weights, weights.new_empty(0, 0), pauli.rotation, pauli.channel)[::-1], strict=True
        )
        passes = [  # the first pass has no entanglers, so none are left over
            (block[::-1], [matrix.mT for matrix in row])
            for block, row in zip([(), *entanglers[:-1]], matrices, strict=True)
        ]
        words = _evolve(pauli.from_diagonals(diagonals, circuit.n_qubits), passes, learns)
        return pauli.to_forms(words, circuit.n_qubits)[:, :width, :width].contiguous()

    return _in_chunks(run, circuit, learns, observables.T)


def _evolve(words: Tensor, passes: Sequence[Pass], learns: bool) -> Tensor:
    def run(words: Tensor, passes: Sequence[Pass]) -> Tensor:
        for entanglers, matrices in passes:
            words = on_each_wire(_Entangle.apply(words, entanglers) if entanglers else words, matrices)
        return words

    if not learns or fits(words.nbytes * _states_kept(len(passes), len(passes[0][1]))):
        return run(words, passes)
    length = math.isqrt(len(passes))  # too deep for even one image: keep a state only now and then
    for first in range(0, len(passes), length):
        words = recomputed(run)(words, passes[first : first + length])
    return words


def _in_chunks(run: Callable[..., Tensor], circuit: Circuit, learns: bool, *batches: Tensor) -> Tensor:
    n_passes = 1 + sum(bool(stage.entanglers) for stage in circuit.stages)
    kept = _states_kept(n_passes, circuit.n_qubits) if learns else 0
    return in_chunks(run, *batches, state_bytes=batches[0].itemsize * 4**circuit.n_qubits, states_kept=kept)


def _states_kept(n_passes: int, n_qubits: int) -> int:
    return n_passes * math.ceil(n_qubits / 2)


class _Entangle(torch.autograd.Function):
    """A signed permutation. Its gradient is the inverse one, which is far quicker than autograd's scatter."""

    @staticmethod
    def forward(ctx: Any, words: Tensor, entanglers: Block) -> Tensor:
        ctx.entanglers = entanglers
        sources, signs = pauli.permutation(entanglers, words.shape[1].bit_length() // 2, words.device)
        return words.index_select(1, sources).mul_(signs.to(words.dtype))

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        return _Entangle.apply(cotangent, ctx.entanglers[::-1]), None
