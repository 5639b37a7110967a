"""A certificate is true of the model as it answers, or the model is refused."""

import copy
import functools

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import aeshield
from aeshield import APGD, VQC, Defense, Normalize, certify, evaluate, from_pennylane
from aeshield.evaluation import score

SHAPE = (1, 4, 4)
IMAGES = (2 * torch.rand(24, *SHAPE, generator=torch.Generator().manual_seed(0)) - 0.7).clamp(0, 1)


def vqc(**options):
    return VQC(n_qubits=4, n_layers=3, n_classes=3, **options)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


class Squaring(VQC):
    def forward(self, images):
        return super().forward(images.square())


class Skipping(nn.Sequential):
    def forward(self, images):
        return super().forward(images.tanh())


class Between(nn.Module):
    def __init__(self, classifier):
        super().__init__()
        self.front, self.classifier = nn.Linear(4, 4), classifier

    def forward(self, images):
        return self.classifier(self.front(images).relu())


def hooked(model, *, before):
    if before:
        model.register_forward_pre_hook(lambda _, inputs: inputs[0].square())
    else:
        model.register_forward_hook(lambda _, inputs, output: output[0] if isinstance(output, tuple) else -output)
    return model


def replaced(model):
    inner = model.forward
    model.forward = functools.wraps(inner)(lambda images: inner(images.square()))
    return model


def with_head(model, head):
    model.head = head
    return model


def stale_spectral_norm():
    model = vqc(linear_head=True)
    model.load_state_dict(with_head(model, nn.utils.spectral_norm(model.head)).state_dict())
    return model


def batch_norm():
    layer = nn.BatchNorm2d(1)
    layer(3 * IMAGES)
    return layer


UNKNOWN = {
    "has a hook": lambda: hooked(vqc(), before=True),
    r"model\[1\] .* has a hook": lambda: nn.Sequential(nn.Identity(), hooked(vqc(), before=False)),
    r"model.head .* has a hook": stale_spectral_norm,
    "ParametrizedLinear": lambda: with_head(
        vqc(linear_head=True), nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))
    ),
    "linear head": lambda: with_head(vqc(linear_head=True), nn.Sequential(nn.Linear(4, 3), nn.ReLU())),
    "replaced `forward`": lambda: replaced(vqc()),
    "Squaring": lambda: Squaring(n_qubits=4, n_layers=3, n_classes=3),
    "Skipping": lambda: Skipping(vqc()),
    "Between": lambda: Between(vqc()),
    "Apply": lambda: nn.Sequential(Apply(lambda x: x.exp_()), vqc()),
    "not linear": lambda: nn.Sequential(nn.Hardtanh(-5000, 5000), vqc()),
    "BatchNorm": lambda: nn.Sequential(nn.BatchNorm2d(1, track_running_stats=False), vqc()),
    "model.front": lambda: Defense(front=lambda x: x.sin(), classifier=vqc()),
    "function": lambda: (lambda model: lambda x: model(x))(vqc()),
    "reject rule": lambda: aeshield.calibrate(vqc(), IMAGES),
}


@pytest.mark.parametrize("named", UNKNOWN)
def test_an_unknown_part_is_refused_by_name(named):
    images = IMAGES.clone()
    with pytest.raises(ValueError, match=named):
        certify(UNKNOWN[named](), images, torch.zeros(24, dtype=torch.long))
    assert torch.equal(images, IMAGES)


def test_changes_to_a_whole_class_are_refused(monkeypatch):
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 16), vqc())
    with nn.modules.module.register_module_forward_hook(lambda *_: None), pytest.raises(ValueError, match="has a hook"):
        certify(model, IMAGES, [0] * 24)
    forward = nn.Linear.forward
    monkeypatch.setattr(nn.Linear, "forward", functools.wraps(forward)(lambda *given: forward(*given).relu()))
    with pytest.raises(ValueError, match="replaced `forward`"):
        certify(model, IMAGES, [0] * 24)


def test_forms_that_miss_the_real_answers_are_refused(monkeypatch):
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 16), vqc())
    labels = model(IMAGES).argmax(dim=1)
    with torch.autocast("cpu"), pytest.raises(ValueError, match="autocast"):
        certify(model, IMAGES, labels)
    shaped = VQC.shaped
    monkeypatch.setattr(VQC, "shaped", lambda self, images: shaped(self, images).clamp(0, 0.9))
    with pytest.raises(ValueError, match="On the images"):
        certify(model[2], IMAGES, labels)
    # This change shows nowhere inside the pixel range, but at the witnesses.
    monkeypatch.setattr(VQC, "shaped", lambda self, images: shaped(self, images).clamp(0, 1))
    with pytest.raises(ValueError, match="On the witnesses"):
        certify(model[2], IMAGES, model[2](IMAGES).argmax(dim=1))


FRONTS = [
    lambda: nn.Conv2d(1, 1, 3, padding=1),
    lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 16), nn.Unflatten(1, SHAPE)),
    lambda: nn.Sequential(nn.AvgPool2d(2), nn.Upsample(scale_factor=2, mode="bilinear")),
    lambda: Normalize(image_shape=SHAPE, mean=0.13, std=0.3),
    lambda: nn.Dropout(0.5, inplace=True),
    lambda: Apply(lambda x: x / 0.3 - 1),
    batch_norm,
]
SPOILERS = [
    lambda model: hooked(model, before=True),
    lambda model: hooked(model, before=False),
    replaced,
    Skipping,
    lambda model: nn.Sequential(nn.ReLU6(), model),
    lambda model: nn.Sequential(Apply(lambda x: x + (x - 0.31).abs().lt(1e-3)), model),
]
WRAPPERS = [
    *(functools.partial(lambda make, model: nn.Sequential(make(), model), make) for make in FRONTS),
    *(functools.partial(lambda make, model: Defense(front=make(), classifier=model), make) for make in FRONTS),
    copy.deepcopy,
]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    steps=st.lists(st.sampled_from(2 * WRAPPERS + SPOILERS), max_size=3),
    seed=st.integers(0, 1000),
    head=st.booleans(),
    norm=st.sampled_from(["l2", "linf"]),
)
def test_no_certified_image_of_any_composition_is_ever_broken(steps, seed, head, norm):
    torch.manual_seed(seed)
    model = functools.reduce(lambda model, step: step(model), steps, vqc(linear_head=head, logit_scale=1 + seed % 50))
    labels = score(model, IMAGES, [0] * 24).predictions
    if any(step in SPOILERS for step in steps):
        with pytest.raises(ValueError, match=r"certify|proof"):
            certify(model, IMAGES, labels)
        return
    radii = getattr(certify(model, IMAGES, labels), norm).clamp_max(100)
    attack = APGD(steps=20, rivals=2)
    (outcome,) = evaluate(model, IMAGES, labels, 0.999 * radii.median(), attack=attack, norm=norm, clip=norm == "linf")
    assert outcome.correct[radii >= radii.median()].all()


def test_bounds_are_in_the_models_own_units():
    torch.manual_seed(0)
    model = vqc()
    labels = model(IMAGES).argmax(dim=1)
    in_pixels, wide = certify(model, IMAGES, labels), (IMAGES * 255).double().numpy()
    front = Normalize(image_shape=SHAPE, mean=-100, std=255)
    in_units = certify(nn.Sequential(front, model), wide - 100, np.eye(3)[labels], bounds=(-100, 155))
    torch.testing.assert_close(in_units.l2.float(), 255 * in_pixels.l2, rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(in_units.linf.float(), 255 * in_pixels.linf, rtol=1e-3, atol=1e-2)
    unbounded = certify(model, IMAGES, labels, bounds=(-np.inf, np.inf))
    assert (unbounded.linf <= 1.001 * in_pixels.linf).all()
    assert (unbounded.linf < 0.95 * in_pixels.linf).any()


def test_few_values_on_many_qubits_take_little_memory_and_many_are_refused():
    torch.manual_seed(0)
    model, images = VQC(n_qubits=16, n_layers=4, n_classes=2), torch.rand(4, 64)
    labels = model(images).argmax(dim=1)
    assert score(model, certify(model, images, labels).witness, labels).accuracy == 0
    with pytest.raises(ValueError, match="would need 8 GiB"):
        certify(VQC(n_qubits=17, n_layers=1, n_classes=2), torch.rand(1, 4096), [0])


def test_rounded_matrix_products_do_not_reach_a_certificate():
    torch.manual_seed(0)
    model, images = VQC(n_qubits=8, n_layers=40, n_classes=3, linear_head=True), torch.rand(64, 256)
    labels = model(images).argmax(dim=1)
    exact, seen = certify(model, images, labels), set()

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if any(word in str(func) for word in ("matmul", "linear", "bmm")) and args[0].dtype == torch.float32:
                seen.add(torch.get_float32_matmul_precision())
            return func(*args, **kwargs or {})

    torch.set_float32_matmul_precision("medium")
    try:
        with Spy():
            found = certify(model, images, labels)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {"highest"}
    torch.testing.assert_close(found.l2, exact.l2, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("prepare", "is_known"),
    [
        (lambda x: qml.AmplitudeEmbedding(x, range(2), normalize=True), True),
        (lambda x: qml.AmplitudeEmbedding(x, range(3), pad_with=0), True),
        (lambda x: qml.StatePrep(x / x.norm(dim=-1, keepdim=True), range(2)), True),
        (lambda x: qml.StatePrep(nn.functional.normalize(x, dim=-1), range(2)), True),
        (lambda x: qml.AmplitudeEmbedding(x.clamp(-9, 9), range(2), normalize=True), False),
        (lambda x: qml.AmplitudeEmbedding(x, range(3), pad_with=1e-6), False),
        (lambda x: qml.StatePrep(x, range(2)), False),
    ],
)
def test_a_converted_circuit_is_certified_only_if_its_state_is_its_input(prepare, is_known):
    @qml.qnode(qml.device("default.qubit", wires=3))
    def circuit(inputs, weights):
        prepare(inputs)
        qml.StronglyEntanglingLayers(weights, range(3))
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    torch.manual_seed(0)
    layer, inputs = qml.qnn.TorchLayer(circuit, {"weights": (2, 3, 3)}), torch.rand(5, 4)
    model, labels = from_pennylane(layer, inputs), layer(inputs).argmax(dim=1)
    if is_known:
        assert (layer(certify(model, inputs, labels).witness).argmax(dim=1) != labels).all()
    else:
        with pytest.raises(ValueError, match="no certificate"):
            certify(model, inputs, labels)
