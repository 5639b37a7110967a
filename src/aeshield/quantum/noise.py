"""What a real device adds to a circuit: channels, readout error, and a finite number of shots."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from aeshield.core.model import Model
from aeshield.core.settings import Share
from aeshield.quantum.circuit import Block, Gate
from aeshield.quantum.wires import on_each_wire

Shots = Annotated[int, Field(gt=0, lt=2**63)] | None
_Module = TypeVar("_Module", bound=nn.Module)


class Noise(BaseModel):
    """A device's errors, each from 0 to 1.

    `depolarizing`, `amplitude_damping` and `phase_damping` are the strengths of PennyLane's channels, on every wire
    after each layer. `readout` is the chance to misread each bit.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    depolarizing: Share = 0.0
    amplitude_damping: Share = 0.0
    phase_damping: Share = 0.0
    readout: Share = 0.0

    def channels(self, n_qubits: int) -> Block:
        """List the channels that follow one layer."""
        strengths = {
            "DepolarizingChannel": self.depolarizing,
            "AmplitudeDamping": self.amplitude_damping,
            "PhaseDamping": self.phase_damping,
        }
        return tuple(
            Gate(name, (wire,), strength)
            for name, strength in strengths.items()
            if strength
            for wire in range(n_qubits)
        )


def with_noise(
    model: _Module, *, shots: int | None = None, noise: Noise | Mapping[str, float] | None = None
) -> _Module:
    """Copy a model, and give every circuit in it these shots and this noise. What is left out is taken away."""
    twin = copy.deepcopy(model)
    circuits: list[Any] = [module for module in twin.modules() if hasattr(module, "set_noise")]
    if not circuits:
        raise ValueError(f"with_noise needs a model with a circuit in it, and this {type(model).__name__} has none.")
    options = {}
    for circuit in circuits:
        circuit.set_noise(shots=shots, noise=noise)
        if isinstance(circuit, Model):
            options[circuit.kind] = {name: circuit.config[name] for name in ("shots", "noise")}
    for module in twin.modules():
        if isinstance(module, Model):  # a part that was built from a recipe is loaded from that recipe too
            module.config = {name: _updated(value, options) for name, value in module.config.items()}
    return twin


def misread(table: Tensor, chance: float) -> Tensor:
    """Flip each bit of the index of rows (rows, 2**bits) with this chance. That suits probabilities and observables."""
    if not chance:
        return table
    flip = table.new_tensor([[1 - chance, chance], [chance, 1 - chance]])
    return on_each_wire(table, [flip] * (table.shape[1].bit_length() - 1))


def sample(probabilities: Tensor, shots: int | None) -> Tensor:
    """Return the frequencies of `shots` readings, with the gradient of their expectation. torch's seed fixes them."""
    if shots is None:
        return probabilities
    # numpy draws the counts themselves, so the time does not grow with the shots.
    generator = np.random.default_rng(int(torch.randint(2**62, ())))
    chances = probabilities.detach().cpu().double().nan_to_num(0, 0, 0).clamp_min(1e-300)
    counts = generator.multinomial(shots, (chances / chances.sum(1, keepdim=True)).numpy())
    return with_gradient_of(probabilities, torch.from_numpy(counts / shots).to(probabilities))


def with_gradient_of(exact: Tensor, sampled: Tensor) -> Tensor:
    """Return the values of `sampled`, and the gradient and any NaNs of `exact`."""
    return sampled.detach() + (exact - exact.detach())


def _updated(recipe: Any, options: Mapping[str, Mapping[str, Any]]) -> Any:
    """Copy a value of a `config`, with the `options` of its kind in each recipe that it holds."""
    if not (isinstance(recipe, Mapping) and "kind" in recipe):
        return recipe
    return {key: _updated(value, options) for key, value in recipe.items()} | dict(options.get(recipe["kind"], {}))
