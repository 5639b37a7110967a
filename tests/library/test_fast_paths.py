"""Each shortcut against plain torch."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from aeshield.core.convolutions import Doubling, halving_convolutions
from aeshield.core.model import build
from aeshield.intake.running import frozen

SHAPES = [(1, 8, 8), (3, 7, 10), (1, 1, 5)]


def assert_same_values_and_gradients(layer, plain, inputs):
    wanted = [inputs.requires_grad_(), *(weight for weight in layer.parameters() if weight.requires_grad)]
    ours, theirs = layer(inputs), plain(layer, inputs)
    assert_close(ours, theirs)
    assert ours.grad_fn.name() != theirs.grad_fn.name()
    cotangent = torch.randn_like(theirs)
    assert_close(*(torch.autograd.grad(output, wanted, cotangent) for output in (ours, theirs)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", [3, 4, 5])
@pytest.mark.parametrize("batch", [0, 2])
def test_halving_is_a_convolution(shape, kernel, batch):
    layer = halving_convolutions(shape, [4], kernel=kernel)[0][0].double().requires_grad_(False)
    assert_same_values_and_gradients(layer, nn.Conv2d.forward, torch.rand(batch, *shape).double())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("batch", [0, 2])
def test_doubling_is_a_transposed_convolution(shape, batch):
    layer, features = Doubling(5, shape[0]).double(), torch.rand(batch, 5, *shape[1:]).double()
    assert_same_values_and_gradients(layer, nn.ConvTranspose2d.forward, features)


def test_the_convolutions_work_under_torch_func():
    model, images = build("cae", {}, image_shape=(1, 8, 8), n_classes=2).requires_grad_(False), torch.rand(2, 1, 8, 8)
    (wanted,) = torch.autograd.grad(model(images.requires_grad_()).sum(), images)
    assert_close(torch.func.grad(lambda images: model(images).sum())(images), wanted)


@pytest.mark.parametrize("kind", ["autoencoder", "subspace"])
def test_what_follows_from_the_weights_is_kept_only_while_the_model_is_frozen(kind):
    model, images = build(kind, {}, image_shape=(1, 8, 8), n_classes=2), torch.rand(3, 1, 8, 8)
    for _ in range(2):
        wanted = model(images)
        wanted.sum().backward()
        with frozen(model):
            assert_close(model(images), wanted)
            with frozen(model):
                assert_close(model(images), wanted)
            assert_close(model.double()(images.double()).float(), wanted)
            model.float()
        for weight in model.parameters():
            weight.data.add_(torch.rand_like(weight))
