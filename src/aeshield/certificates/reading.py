"""Find out all that a model computes, or refuse it. Nothing is guessed from its answers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from aeshield.certificates.network import Network
from aeshield.certificates.operations import UnknownError
from aeshield.certificates.recording import Recorder
from aeshield.certificates.steps import UNIT
from aeshield.core.model import Model
from aeshield.core.modules import alteration, is_known
from aeshield.defenses.defense import Defense
from aeshield.defenses.hidden import Hidden
from aeshield.defenses.reject import Reject
from aeshield.intake.adapter import Adapter
from aeshield.intake.own import Own

_INSTEAD = "docs/certificates.md lists what a proof knows. For any other model, use evaluate or Smoothed."
_HELD: dict[type, tuple[str, ...]] = {
    Adapter: ("model",),
    Reject: ("defense",),
    Own: ("inner",),
    Defense: ("front", "classifier"),
}
_SOFTMAX_TIE = 1e-5  # a smaller lead may vanish in a float32 softmax


class Parts(NamedTuple):
    """A model is its `network`, and then perhaps a `circuit` and linear `heads`, each a weight and a bias.

    An answer counts only if its logit leads by more than `margin`.
    """

    network: Network
    circuit: Any
    heads: list[tuple[Tensor, Tensor]]
    two_classes: tuple[Tensor, Tensor]  # a last head, for a circuit that ends in a single score
    margin: float
    rejects: bool
    gives_probabilities: bool


def read_model(model: Any, images: Tensor) -> Parts:
    """Take apart a model that keeps the contract, or raise a ValueError that names the first part that is unknown."""
    recorder, circuit, heads, margin = Recorder(images), None, [], 0.0
    rejects, is_adapted, are_logits = False, False, True
    for name, part in _parts(model, "model"):
        what = f"{name} ({type(part).__name__})"
        if type(part) is Reject:
            # Its confidence is 1 + margin / 2, since a front end with a fidelity is never recorded.
            margin, rejects = max(margin, 2 * (part.threshold - 1) + 8 * UNIT * (abs(part.threshold) + 1)), True
        elif type(part) is Adapter:
            is_adapted, are_logits = True, are_logits and part.manner.scale == "logits"
        elif rejects or is_adapted or (circuit is not None and type(part) is not nn.Linear):
            rule = "nothing after a whole classifier" if circuit is None else "only nn.Linear after a circuit"
            raise ValueError(f"A proof takes {rule}, and this model ends in {what}. {_INSTEAD}")
        elif circuit is not None:
            heads.append((part.weight, torch.zeros(part.out_features) if part.bias is None else part.bias))
        elif is_known(type(part)) and hasattr(part, "quadratic_forms"):
            circuit = _checked_circuit(part, name)
        elif isinstance(part, nn.Module) and any(hasattr(inner, "set_noise") for inner in part.modules()):
            raise ValueError(
                f"A proof takes a circuit only as a model's classifier, alone or in a plain nn.Sequential, and {what} "
                f"runs one in another way. {_INSTEAD}"
            )
        else:
            try:
                recorder.record_(part)
            except UnknownError as error:
                raise ValueError(
                    f"A proof must know all that a model computes, and {what} {error}. {_INSTEAD}"
                ) from None
    network = recorder.network
    if network.softmax and (rejects or circuit is not None):
        raise ValueError(f"A proof takes a softmax only as a model's very last step. {_INSTEAD}")
    if rejects and not are_logits:
        raise ValueError(f"A proof takes a reject rule on logits, and this one is on probabilities. {_INSTEAD}")
    # A single score is class 1's. Class 0 then has 0, or the rest of 1 if it is a probability.
    rest = float(not are_logits)
    two_classes = torch.tensor([[-rest], [1]]), torch.tensor([rest, 0])
    if circuit is None and is_adapted and not network.softmax:
        recorder.record_(lambda scores: scores.reshape(len(scores), -1))
        if network.nodes[-1].shape == (1,):
            recorder.record_(lambda scores: nn.functional.linear(scores, *two_classes))
    margin = max(margin, _SOFTMAX_TIE * bool(network.softmax or not are_logits))
    return Parts(network, circuit, heads, two_classes, margin, rejects, not are_logits)


def _parts(model: Any, name: str) -> Iterator[tuple[str, Any]]:
    """List what a model applies, in order and by name. A reject rule or an adapter comes after what it holds."""
    _check_unaltered(model, name, follows=_HELD.get(type(model), ()))
    if type(model) is Adapter:
        if model.manner.form != "tensor" or model.manner.batching in ("bare", "fixed"):
            raise ValueError(f"A proof takes a model that takes any batch of tensors, and {name} does not. {_INSTEAD}")
        yield name, lambda images: images.reshape(-1, *model.manner.shape).to(model.manner.dtype)
        yield from _parts(model.model, name)
        yield name, model
    elif type(model) is Reject:
        yield from _parts(model.defense, name)
        yield name, model
    elif type(model) is Own:
        yield name, model.shaped
        yield from _parts(model.called, name)
    elif type(model) is nn.Sequential:
        for index, part in enumerate(model):
            yield from _parts(part, f"{name}[{index}]")
    elif type(model) in (Defense, Hidden):
        yield from [(name, model.front.shaped)] if isinstance(model.front, Model) and type(model) is Defense else []
        yield from _parts(model.front, f"{name}.front")
        yield from _parts(model.classifier, f"{name}.classifier")
    else:
        for inner, part in model.named_modules(prefix=name) if isinstance(model, nn.Module) else ():
            _check_unaltered(part, inner)
        yield name, model


def _checked_circuit(circuit: nn.Module, name: str) -> nn.Module:
    """A circuit is not recorded, so each of its parts must be what its forms assume."""
    head = getattr(circuit, "head", None)
    if circuit.kind == "vqc" and type(head) not in (nn.Linear, type(None)):
        raise ValueError(f"A proof needs a linear head, and {name}.head is a {type(head).__name__}. Use evaluate.")
    for inner, part in circuit.named_modules(prefix=name):
        _check_unaltered(part, inner, any_class=True)
    return circuit


def _check_unaltered(module: Any, name: str, *, any_class: bool = False, follows: tuple[str, ...] = ()) -> None:
    if (any_class or is_known(type(module))) and (fault := alteration(module, besides=follows)):
        raise ValueError(
            f"A proof must know all that a model computes, and {name} ({type(module).__name__}) {fault}. {_INSTEAD}"
        )
