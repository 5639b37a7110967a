"""The step that takes a loss and its gradients in one call."""

import copy

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parametrize, prune

from aeshield import QAE, VQC, fit, set_backend


def vqc(**options):
    return VQC(**{"n_qubits": 5, "n_layers": 3, "n_classes": 3} | options)


def qae(**options):
    return QAE(**{"n_qubits": 5, "n_layers": 3, "n_trash": 2} | options)


def with_frozen_weights(model):
    model.weights.requires_grad_(False)
    return model


ON_THE_KERNELS = {
    "amplitude": vqc,
    "two qubits": lambda: vqc(n_qubits=2, entangler="cz", topology="line"),
    "padded": lambda: vqc(image_shape=(1, 3, 7), logit_scale=4),
    "misread": lambda: vqc(noise={"readout": 0.1}),
    "angle": lambda: vqc(encoding="angle", image_shape=(1, 1, 3)),
    "reuploading": lambda: vqc(encoding="reuploading", image_shape=(1, 2, 2)),
    "encoding alone": lambda: with_frozen_weights(vqc(encoding="reuploading")),
    "qae": qae,
}
OTHERS = {
    "head": lambda: vqc(linear_head=True),
    "shared wires": lambda: vqc(encoding="reuploading", image_shape=(1, 3, 4)),
    "float64": lambda: vqc().double(),
    "channels": lambda: vqc(n_qubits=3, noise={"depolarizing": 0.1}),
    "shots": lambda: vqc(shots=20),
    "qae with shots": lambda: qae(shots=20),
    "misread qae": lambda: qae(noise={"readout": 0.1}),
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    yield
    set_backend("numba")


def batch_for(model, count=19):
    return torch.rand(count, *model.image_shape), torch.arange(count) % 3


def by_autograd(model, images, labels, of="weights"):
    images = images.clone().requires_grad_()
    outputs = model.trash_fidelity(images) if isinstance(model, QAE) else model(images)
    loss = 1 - outputs.mean() if isinstance(model, QAE) else cross_entropy(outputs, labels)
    leaves = [images] if of == "images" else [weight for weight in model.parameters() if weight.requires_grad]
    return loss.item(), outputs, torch.autograd.grad(loss, leaves)


def close(step, expected):
    torch.testing.assert_close(tuple(step), tuple(expected), rtol=1e-5, atol=2e-6, equal_nan=True)


@pytest.mark.parametrize("of", ["weights", "images"])
@pytest.mark.parametrize("name", ON_THE_KERNELS)
def test_it_matches_pennylane(name, of, simulated):
    model = ON_THE_KERNELS[name]()
    images, labels = batch_for(model)
    images[1] = 0
    set_backend("pennylane")
    expected = by_autograd(model, images, labels, of)
    set_backend("numba")
    close(model.loss_and_gradients(images, labels, of=of), expected)
    assert simulated == [len(images)]


@pytest.mark.parametrize("of", ["weights", "images"])
@pytest.mark.parametrize("name", OTHERS)
def test_other_models_get_autograds_answer(name, of):
    model = OTHERS[name]()
    images, labels = batch_for(model)
    with torch.random.fork_rng(), torch.no_grad():
        step = model.loss_and_gradients(images, labels, of=of)
    close(step, by_autograd(model, images, labels, of))
    assert not images.requires_grad
    assert all(weight.grad is None for weight in model.parameters())


def test_pennylane_back_end_runs_no_kernel(simulated):
    set_backend("pennylane")
    vqc().loss_and_gradients(*batch_for(vqc(), 2))
    assert not simulated


@pytest.mark.parametrize("count", [0, 1, 70])
@pytest.mark.parametrize("name", ["amplitude", "reuploading", "qae"])
def test_any_batch_on_any_threads(name, count, monkeypatch):
    model = ON_THE_KERNELS[name]()
    images, labels = batch_for(model, 2 * count)
    images, labels = images[::2], labels[::2]
    expected = by_autograd(model, images, labels)
    monkeypatch.setattr("aeshield.quantum.cpu.run._WORK_FOR_A_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    close(model.loss_and_gradients(images, labels), expected)


@pytest.mark.parametrize("pixel", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", ["amplitude", "reuploading", "qae"])
def test_nan_stays_in_its_row(name, pixel):
    model = ON_THE_KERNELS[name]()
    images, labels = batch_for(model)
    images[7, 0, 0, 1] = pixel
    step = model.loss_and_gradients(images, labels, of="images")
    close(step, by_autograd(model, images, labels, "images"))
    assert step.outputs[7].isnan().all()
    assert step.gradients[0][8:].isfinite().all()


def test_large_logits_do_not_overflow():
    model = vqc(logit_scale=1e4)
    step, (loss, _, (gradient,)) = model.loss_and_gradients(*(batch := batch_for(model))), by_autograd(model, *batch)
    assert step.loss == pytest.approx(loss, rel=1e-5)
    torch.testing.assert_close(step.gradients[0], gradient, rtol=0, atol=1e-4 * gradient.abs().max().item())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"labels": torch.tensor([0, 3])}, IndexError, "3 is out of bounds"),
        ({"labels": torch.tensor([-1, 0])}, IndexError, "-1 is out of bounds"),
        ({"labels": torch.tensor([0])}, ValueError, "batch_size"),
        ({"labels": None}, ValueError, "needs labels"),
        ({"images": torch.rand(2, 33)}, ValueError, "33"),
        ({"images": torch.rand(2)}, ValueError, r"shape \(batch"),
        ({"of": "pixels"}, ValueError, "of must be"),
    ],
)
@pytest.mark.parametrize("name", ["amplitude", "reuploading"])
def test_wrong_arguments_are_refused(name, change, error, message):
    model = ON_THE_KERNELS[name]()
    with pytest.raises(error, match=message):
        model.loss_and_gradients(**dict(zip(("images", "labels"), batch_for(model, 2), strict=True)) | change)


def test_frozen_model_has_only_the_images_gradient():
    model = vqc().requires_grad_(False)
    images, labels = batch_for(model)
    close(model.loss_and_gradients(images, labels, of="images"), by_autograd(model, images, labels, "images"))
    with pytest.raises(ValueError, match="requires_grad_"):
        model.loss_and_gradients(images, labels)


class Doubled(VQC):
    def forward(self, images):
        return 2 * super().forward(images)


@pytest.mark.parametrize(
    "alter",
    [
        lambda model: setattr(model, "__class__", Doubled),
        lambda model: model.register_forward_hook(lambda _, __, logits: 2 * logits),
        lambda model: model.uploads.register_forward_pre_hook(lambda _, images: 1 - images[0]),
        lambda model: model.weights.register_hook(lambda gradient: 2 * gradient),
        lambda model: parametrize.register_parametrization(model.uploads, "scale", torch.nn.Tanh()),
        lambda model: prune.random_unstructured(model, "weights", 0.5),
    ],
)
def test_subclasses_and_hooks_keep_their_say(alter):
    alter(model := vqc(encoding="reuploading"))
    images, labels = batch_for(model)
    close(model.loss_and_gradients(images, labels), by_autograd(model, images, labels))


@pytest.mark.parametrize("name", ["amplitude", "reuploading", "qae"])
def test_a_constant_penalty_only_shifts_the_loss(name):
    model = ON_THE_KERNELS[name]()
    (images, labels), twin = batch_for(model), copy.deepcopy(model)
    options = {"epochs": 3, "batch_size": 8, "lr": 0.05}
    expected = fit(twin, images, labels, penalties={lambda model, _: model.weights.sum() * 0 + 1: 1.0}, **options)
    assert [1 + loss for loss in fit(model, images, labels, **options).losses] == pytest.approx(expected.losses, 1e-4)


def test_fit_minimises_a_loss_that_a_subclass_brings():
    class Shrinking(VQC):
        def loss(self, inputs, targets):
            return self.weights.sum()

    model = Shrinking(n_qubits=2, n_layers=1, n_classes=3)
    first = model.weights.sum().item()
    assert fit(model, *batch_for(model), epochs=1).losses == pytest.approx([first])


def test_narrow_inputs_still_cost_only_their_basis_states(simulated):
    model = vqc(n_layers=300, image_shape=(1, 2, 2))
    images, labels = batch_for(model, 256)
    step = model.loss_and_gradients(images, labels)
    assert simulated == [4]
    close(step, by_autograd(model, images, labels))


def test_model_may_move_to_shared_memory():
    model = vqc().requires_grad_(False)
    images, _ = batch_for(model)
    expected = model(images)
    model.share_memory()
    _litter = [torch.rand(32, 3) for _ in range(20)]
    assert torch.equal(model(images), expected)
