"""Take complex state vectors through a circuit, pass by pass."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from aeshield.quantum.circuit import Block, Circuit, permutation
from aeshield.quantum.wires import Pass, on_each_wire, passes_of


def evolve(circuit: Circuit, state: Tensor, weights: Tensor, angles: Tensor) -> Tensor:
    """Map states (batch, parts, width) to final states (batch, 2, amplitudes)."""
    state = pad(state, (0, 2**circuit.n_qubits - state.shape[2], 0, 2 - state.shape[1]))
    blocks, matrices = zip(*passes_of(circuit, weights, angles, _rotation), strict=True)
    final = _Evolve.apply(blocks, torch.complex(*state.unbind(1)), *(matrix for row in matrices for matrix in row))
    return torch.stack([final.real, final.imag], 1)


class _Evolve(torch.autograd.Function):
    """Keeps only the two ends. The backward pass undoes one pass at a time, and has autograd differentiate that."""

    @staticmethod
    def forward(ctx: Any, blocks: Sequence[Block], first: Tensor, *matrices: Tensor) -> Tensor:
        final = _run(first, _grouped(blocks, matrices))
        ctx.blocks = blocks
        ctx.save_for_backward(final, first, *matrices)
        return final

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        state, first, *matrices = ctx.saved_tensors
        passes = _grouped(ctx.blocks, matrices)
        if torch.is_grad_enabled():  # second derivatives need the whole graph after all
            return None, *_gradients(_run(first, passes), [first, *matrices], cotangent)
        learns = any(ctx.needs_input_grad[2:])
        of_matrices: list[Tensor | None] = []
        for entanglers, row in reversed(passes):
            inverses = [matrix.mH for matrix in row]
            if learns:
                with torch.enable_grad():
                    leaves = [matrix.detach().requires_grad_(matrix.requires_grad) for matrix in row]
                    with torch.no_grad():
                        before = on_each_wire(state, inverses)
                    after = on_each_wire(before.requires_grad_(), leaves)
                cotangent, *of_row = _gradients(after, [before, *leaves], cotangent)
                state = _entangle(before.detach(), entanglers[::-1])
            else:
                cotangent, of_row = on_each_wire(cotangent, inverses), [None] * len(row)
            cotangent, of_matrices[:0] = _entangle(cotangent, entanglers[::-1]), of_row
        return None, cotangent, *of_matrices


def _run(state: Tensor, passes: Sequence[Pass]) -> Tensor:
    for entanglers, matrices in passes:
        state = on_each_wire(_entangle(state, entanglers), matrices)
    return state


def _grouped(blocks: Sequence[Block], matrices: Sequence[Tensor]) -> list[Pass]:
    n_qubits = len(matrices) // len(blocks)
    return [(block, list(matrices[n_qubits * row : n_qubits * (row + 1)])) for row, block in enumerate(blocks)]


def _gradients(output: Tensor, inputs: Sequence[Tensor], cotangent: Tensor) -> list[Any]:
    """Return a gradient for each input that takes one, and None for the others."""
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(output, wanted, cotangent, create_graph=torch.is_grad_enabled()))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


def _rotation(name: str, angles: Tensor) -> Tensor:
    """Return the matrices (..., 2, 2) of RX, RY or RZ."""
    cos, sin, zero = (angles / 2).cos(), (angles / 2).sin(), torch.zeros_like(angles)
    real, imaginary = {
        "RX": ((cos, zero, zero, cos), (zero, -sin, -sin, zero)),
        "RY": ((cos, -sin, sin, cos), (zero, zero, zero, zero)),
        "RZ": ((cos, zero, zero, cos), (-sin, zero, zero, sin)),
    }[name]
    return torch.complex(torch.stack(real, -1), torch.stack(imaginary, -1)).unflatten(-1, (2, 2))


def _entangle(state: Tensor, entanglers: Block) -> Tensor:
    if not entanglers:
        return state
    sources, signs = _tables(entanglers, state.shape[1], state.device)
    moved = state.gather(1, sources.expand_as(state))
    return moved if signs is None else moved * signs


@lru_cache(maxsize=64)
def _tables(entanglers: Block, size: int, device: torch.device) -> tuple[Tensor, Tensor | None]:
    sources, signs = permutation(entanglers, size.bit_length() - 1, size)
    with torch.inference_mode(False):  # a later call may need a gradient through them
        return (
            torch.from_numpy(sources).to(device, torch.long),
            torch.from_numpy(signs).to(device) if (signs < 0).any() else None,
        )
