"""The executor on our own GPU kernels: float32, with adjoint gradients. No call waits for the GPU."""

import math
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aeshield.core.runtime import get_backend
from aeshield.quantum.circuit import Block, Circuit
from aeshield.quantum.entanglers import permutation_tables
from aeshield.quantum.gradients import is_awaited, refuse_second_derivatives

MOST_FUSED_QUBITS = 14

_MOST_PROGRAMS = 1024  # that add up the weights' gradient, each in a table of its own
_GATES_A_PROGRAM = 128
# An upload as a Rot(φ, θ, ω), with its own angle in the place of None.
_AS_ROT = {"RX": (math.pi / 2, None, -math.pi / 2), "RY": (0, None, 0), "RZ": (None, 0, 0)}


def _warps(n_qubits: int) -> int:
    return min(max(2**n_qubits // 256, 1 if n_qubits < 6 else 2), 16)


class GpuProgram:
    """A circuit, and its tables on each GPU that it has run on."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._tables: dict[torch.device, _Tables] = {}

    def takes(self, weights: Tensor) -> bool:
        is_plain = weights.is_cuda and weights.dtype == torch.float32 and get_backend() != "pennylane"
        return is_plain and self._circuit.n_qubits <= MOST_FUSED_QUBITS and _kernels() is not None

    def evolve(self, state: Tensor, weights: Tensor, angles: Tensor | None) -> Tensor:
        """Map states to final states (batch, 2, amplitudes)."""
        return self.expectations(state, weights, None, angles)

    def expectations(self, state: Tensor, weights: Tensor, observables: Tensor | None, angles: Tensor | None) -> Tensor:
        """Normalise states, and map them to the means (batch, outputs) of `observables` (amplitudes, outputs)."""
        if (tables := self._tables.get(weights.device)) is None:
            with torch.inference_mode(False):  # a later call may need a gradient through them
                self._tables[weights.device] = tables = _Tables(self._circuit, weights.device)
        if angles is not None and self._circuit.n_uploads:
            weights = tables.with_uploads(weights, angles)
        observables = None if observables is None else observables.contiguous()
        with torch.cuda.device_of(state):  # Triton launches on the current GPU
            return _Run.apply(state.contiguous(), weights.contiguous(), observables, tables)


class _Tables:
    """The circuit as the kernels know it. Its uploads are further layers, whose weights differ from image to image."""

    def __init__(self, circuit: Circuit, device: torch.device) -> None:
        blocks, rots, places = _as_layers(circuit)
        self.n_qubits, self.n_layers = circuit.n_qubits, len(rots)
        self.options = dict(num_warps=_warps(circuit.n_qubits), enable_fp_fusion=True)
        self._rots, self._places = torch.from_numpy(rots).to(device), torch.tensor(places, device=device)
        self.entanglers = _moves(blocks, circuit.n_qubits, device)
        self.inverse_entanglers = _moves([block[::-1] for block in blocks], circuit.n_qubits, device)

    def with_uploads(self, weights: Tensor, angles: Tensor) -> Tensor:
        """Return each image's weights (batch, layers, qubits, 3)."""
        fixed, shared = (table.flatten().expand(len(angles), -1) for table in (self._rots, weights))
        return fixed.index_copy(1, self._places, torch.cat([shared, angles], 1)).unflatten(1, self._rots.shape)


def _moves(blocks: list[Block], n_qubits: int, device: torch.device) -> tuple[Tensor, Tensor]:
    rows, sources, signs = permutation_tables(blocks, n_qubits, 2**n_qubits)
    on_device = partial(torch.tensor, dtype=torch.int32, device=device)
    return on_device(rows), on_device(2 * sources + (signs < 0))


def _as_layers(circuit: Circuit) -> tuple[list[Block], np.ndarray, list[int]]:
    """Return the runs of entanglers, the fixed angles between them, and where the weights and then the uploads go."""
    per_layer = 3 * circuit.n_qubits
    blocks: list[Block] = [()]
    fixed: dict[int, float] = {}
    weights: list[int] = []
    uploads: list[int] = []
    for stage in circuit.stages:
        blocks[-1] += stage.entanglers
        free: set[int] = set()
        for name, (wire,), _ in stage.singles:
            if wire not in free:
                blocks.append(())
                free = set(range(circuit.n_qubits))
            free.remove(wire)
            for place, angle in enumerate(_AS_ROT[name], per_layer * (len(blocks) - 2) + 3 * wire):
                if angle is None:
                    uploads.append(place)
                else:
                    fixed[place] = angle
        if stage.is_layer:
            weights += range(per_layer * (len(blocks) - 1), per_layer * len(blocks))
            blocks.append(())
    rots = np.zeros((len(blocks) - 1, circuit.n_qubits, 3), np.float32)
    rots.put(list(fixed), list(fixed.values()))
    return blocks, rots, weights + uploads


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Tensor, weights: Tensor, observables: Tensor | None, tables: _Tables) -> Tensor:
        batch, parts, width = state.shape
        gates = weights.new_empty((*weights.shape[:-1], 4))
        _for_each_gate(_kernels().fill_gates, weights, gates)
        n_outputs = 0 if observables is None else observables.shape[1]
        final = state.new_empty((batch, 2, 2**tables.n_qubits))
        means = None if observables is None else state.new_empty((batch, n_outputs))
        ctx.tables = tables
        ctx.sizes = parts, width, gates.stride(0) if gates.ndim == 4 else 0, tables.n_layers, n_outputs, tables.n_qubits
        given = state, gates, *tables.entanglers, observables
        _kernels().forward[(batch,)](*given, final, means, *ctx.sizes, **tables.options)
        ctx.save_for_backward(state, weights, gates, observables, final)
        return final if means is None else means

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        (state, weights, gates, observables, final), tables = ctx.saved_tensors, ctx.tables
        for_state, for_weights, _, _ = ctx.needs_input_grad
        if for_state and for_weights:
            for_weights = is_awaited(ctx.next_functions[1][0])
        batch, is_shared = len(state), weights.ndim == 3
        programs = min(batch, _MOST_PROGRAMS) if for_weights and is_shared else batch
        of_state = torch.empty_like(state) if for_state else None
        torques = weights.new_zeros((programs, *weights.shape[-3:])) if for_weights else None
        given = state, gates, *tables.inverse_entanglers, observables, final, cotangent.contiguous()
        _kernels().backward[(programs,)](*given, of_state, torques, batch, *ctx.sizes, **tables.options)
        if torques is None:
            return of_state, None, None, None
        of_weights = torch.empty_like(weights)
        _for_each_gate(_kernels().differentiate, weights, torques.sum(0) if is_shared else torques, of_weights)
        return of_state, of_weights, None, None


def _for_each_gate(kernel: Any, weights: Tensor, *tensors: Tensor) -> None:
    n_gates = weights.numel() // 3
    kernel[(-(-n_gates // _GATES_A_PROGRAM),)](weights, *tensors, n_gates, _GATES_A_PROGRAM, enable_fp_fusion=True)


@cache
def _kernels() -> Any:
    """Import them on first use, if there is Triton. It comes with torch's builds for CUDA on Linux."""
    if find_spec("triton") is None:
        return None
    from aeshield.quantum import gpu_kernels

    return gpu_kernels
