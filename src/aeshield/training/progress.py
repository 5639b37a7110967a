"""Everything that training has reached after an epoch, and the file that lets a killed run resume from it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from aeshield.core.files import read_tensors, write_tensors
from aeshield.intake.running import set_mode


@dataclass
class History:
    """Each epoch's mean loss and, if it was watched, validation accuracy; and the seconds that all epochs took."""

    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0
    accuracies: list[float] = field(default_factory=list)

    def __repr__(self) -> str:
        last = f", last loss {self.losses[-1]:.4g}" if self.losses else ""
        best = f", best accuracy {max(self.accuracies):.4f}" if self.accuracies else ""
        return f"History({len(self.losses)} epochs in {self.seconds:.1f} s{last}{best})"


class Progress:
    """A model's weights, Adam's averages, the best epoch's weights, and the history so far."""

    def __init__(self, model: nn.Module, *, weight_decay: float, keeps_best: bool, beta2: float = 0.999) -> None:
        self.model, self.history, self.weight_decay, self.beta2 = model, History(), weight_decay, beta2
        self.best = {name: tensor.clone() for name, tensor in model.state_dict().items()} if keeps_best else {}
        self.weights: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        if not self.weights:
            raise ValueError("The model has no weights to train. For a loaded one, call `requires_grad_()` first.")
        self.means = [torch.zeros_like(_real(weight)) for weight in self.weights]
        self.squares = [torch.zeros_like(_real(weight)) for weight in self.weights]
        self.steps = [torch.zeros((), device=weight.device) for weight in self.weights]

    def step(self, found: Sequence[Tensor], lr: float) -> None:
        """Take one step of AdamW, given each weight's gradient."""
        # The functional form, since `torch.optim.Adam` costs every stage a second to import the compiler.
        # The fused kernel walks raw memory, so each gradient must be laid out like its weight.
        gradients = [
            _real(gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient))
            for weight, gradient in zip(self.weights, found, strict=True)
        ]
        with torch.no_grad():
            adam(
                list(map(_real, self.weights)),
                gradients,
                self.means,
                self.squares,
                [],
                self.steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=self.beta2,
                lr=lr,
                weight_decay=self.weight_decay,
                decoupled_weight_decay=True,
                eps=1e-8,
                maximize=False,
            )

    def note_accuracy(self, accuracy: float) -> None:
        """Remember the weights if no earlier epoch did better."""
        self.history.accuracies.append(accuracy)
        if accuracy == max(self.history.accuracies):
            for name, tensor in self.model.state_dict().items():
                self.best[name].copy_(tensor)

    def finish(self) -> None:
        if self.best:
            self.model.load_state_dict(self.best)
        set_mode(self.model, training=False)

    def write(self, path: Path) -> None:
        write_tensors(path, self._tensors(), {"history": asdict(self.history)})

    def resume(self, path: Path) -> None:
        """Continue from the file. One that is missing or damaged means starting over."""
        try:
            tensors, header = read_tensors(path)
        except (FileNotFoundError, ValueError):
            return
        for name, tensor in self._tensors().items():
            tensor.copy_(tensors[name])
        self.history = History(**header["history"])

    def _tensors(self) -> dict[str, Tensor]:
        optimiser = enumerate([*self.means, *self.squares, *self.steps])
        best = {f"best.{name}": tensor for name, tensor in self.best.items()}
        return self.model.state_dict() | best | {f"adam.{index}": tensor for index, tensor in optimiser}


def _real(tensor: Tensor) -> Tensor:
    """Adam takes a complex number as two real ones."""
    return torch.view_as_real(tensor.detach().resolve_conj()) if tensor.is_complex() else tensor
