"""Awkward images, batches and options, on both back ends."""

import copy
import json
import pickle

import pytest
import torch

from aeshield.classifiers.vqc import VQC
from aeshield.core.runtime import set_backend
from aeshield.defenses.qae import QAE


@pytest.fixture(params=["numba", "pennylane"])
def backend(request):
    set_backend(request.param)
    yield
    set_backend("numba")


@pytest.fixture(params=["vqc", "qae"])
def model(request, backend):
    torch.manual_seed(0)
    return VQC(n_qubits=4, n_layers=2, n_classes=3) if request.param == "vqc" else QAE(n_qubits=4, n_layers=2)


def run(model, images):
    outputs = model(images)
    return torch.cat([outputs[0].flatten(1), outputs[1][:, None]], 1) if isinstance(model, QAE) else outputs


def with_gradients(model, images):
    images = images.clone().requires_grad_()
    outputs = run(model, images)
    return outputs, *torch.autograd.grad(outputs.sum(), [images, model.weights])


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("batch", [3, 17])
def test_a_row_does_not_depend_on_its_batch(model, batch):
    images = torch.rand(batch, 1, 4, 4)
    outputs, gradients, _ = with_gradients(model, images)
    for row in (0, batch - 1):
        alone, gradient, _ = with_gradients(model, images[row, None])
        close(alone[0], outputs[row])
        close(gradient[0], gradients[row])


def test_empty_batch(model):
    outputs, gradient, weight_gradient = with_gradients(model, torch.rand(0, 1, 4, 4))
    assert outputs.shape == (0, run(model, torch.rand(1, 16)).shape[1])
    assert gradient.shape == (0, 1, 4, 4)
    assert not weight_gradient.any()


def test_only_the_direction_of_an_image_counts(model):
    images = 16 * torch.randint(1, 16, (2, 16), dtype=torch.uint8)
    expected = run(model, images / 255)
    for variant in (images, images.double(), -1.0 * images, 1e-30 * images, 1e30 * images, images.T.contiguous().T):
        close(run(model, variant), expected)


def test_black_is_read_as_white(model):
    close(with_gradients(model, torch.zeros(1, 16)), with_gradients(model, torch.ones(1, 16)))


def test_one_lit_pixel_and_zero_probabilities_have_finite_gradients(model):
    model.weights.data.zero_()
    results = with_gradients(model, torch.eye(16)[:3])
    assert all(result.isfinite().all() for result in results)


def test_nan_stays_in_its_row(model):
    images = torch.rand(18, 16)
    expected = run(model, images)
    images[[1, 17], 5] = expected[[1, 17]] = torch.nan
    torch.testing.assert_close(run(model, images), expected, rtol=0, atol=1e-6, equal_nan=True)


def test_nan_weights_give_nan(model):
    model.weights.data[0, 0, 1] = torch.nan
    assert run(model, torch.rand(2, 16)).isnan().all()


def test_copies_compute_the_same(model):
    images = torch.rand(2, 16)
    expected = run(model, images)
    rebuilt = type(model)(**json.loads(json.dumps(model.config)))
    rebuilt.load_state_dict(model.state_dict())
    assert list(model.state_dict()) == ["weights"]
    assert rebuilt.config == model.config
    for twin in (rebuilt, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(run(twin, images), expected)


def test_autocast_changes_nothing(model):
    images = torch.rand(2, 16)
    with torch.autocast("cpu"):
        under_autocast = with_gradients(model, images)
    torch.testing.assert_close(under_autocast, with_gradients(model, images), rtol=0, atol=0)


def test_wrong_shapes_are_refused(model):
    with pytest.raises(ValueError, match="holds 16 pixels, got 17"):
        model(torch.rand(2, 17))
    with pytest.raises(ValueError, match=r"shape \(batch"):
        model(torch.rand(16))
    model.weights.data = torch.rand(5, 4, 3)
    with pytest.raises(ValueError, match="weights must have the shape"):
        model(torch.rand(2, 16))


def test_defaults():
    assert VQC(image_shape=(1, 28, 28), n_layers=1, n_classes=10).weights.shape == (1, 10, 3)
    assert QAE(n_qubits=5, n_layers=1).image_shape == (1, 4, 8)
    assert QAE(n_qubits=5, n_layers=3).circuit == VQC(n_qubits=5, n_layers=3, n_classes=2, ranges=1).circuit


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_classes": 9}, "n_classes=9"),
        ({"n_qubits": 21}, "at most 20, got 21: each state would take 16 MiB, and a gradient 512 MiB"),
        ({"n_qubits": 40, "encoding": "angle"}, "8 TiB"),
        ({"n_qubits": 784}, r"2\^787 bytes"),
        ({"n_qubits": None}, "n_qubits, image_shape or both"),
        ({"image_shape": (1, 3, 3)}, "holds 8 pixels, got 9"),
        ({"n_layers": 0}, "n_layers"),
        ({"n_layer": 2}, "n_layer\n"),
        ({"ranges": [1]}, "ranges needs one entry"),
        ({"ranges": 3}, "multiple of n_qubits"),
        ({"logit_scale": float("nan")}, "logit_scale"),
    ],
)
def test_wrong_options_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        VQC(**{"n_qubits": 3, "n_layers": 2, "n_classes": 2} | options)


def test_more_trash_than_qubits_is_refused():
    with pytest.raises(ValueError, match="n_trash"):
        QAE(n_qubits=3, n_layers=1, n_trash=4)
