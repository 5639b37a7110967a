import copy

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.nn.functional import linear, mse_loss
from torch.testing import assert_close

from aeshield import MLP, Defense, fit
from aeshield.defenses.autoencoder import Autoencoder
from aeshield.defenses.bit_depth import BitDepth
from aeshield.defenses.blur import Blur
from aeshield.defenses.cae import CAE
from aeshield.defenses.defense import Encoder
from aeshield.defenses.pca import PCA
from aeshield.defenses.reject import Signals, published_threshold, threshold_for_rate

SHAPE = (1, 28, 28)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class LayerByLayer(Autoencoder):
    """The same weights, applied to the batch one after another with torch's own products."""

    def forward(self, images):
        activate = nn.Identity() if self.is_linear else nn.ReLU()
        features = images.flatten(1)
        for weight, bias in reversed(list(zip(self.encoder_weights, self.encoder_biases, strict=True))):
            features = linear(features if features.shape[1] == 784 else activate(features), weight, bias)
        for depth, (weight, bias) in enumerate(zip(self.decoder_weights, self.decoder_biases, strict=True)):
            features = linear(activate(features) if depth else features, weight.T, bias)
        return features.sigmoid().view(images.shape)


def twins(**options):
    fast, plain = Autoencoder(image_shape=SHAPE, **options), LayerByLayer(image_shape=SHAPE, **options)
    for bias in [*fast.encoder_biases, *fast.decoder_biases]:
        nn.init.normal_(bias, std=0.1)
    plain.load_state_dict(fast.state_dict())
    return fast, plain


@pytest.mark.parametrize("options", [{}, {"bottleneck": 157}, {"hidden": ()}, {"activation": "relu"}])
def test_the_autoencoder_has_the_values_and_gradients_of_the_plain_form(digits, options):
    images, results = digits.train.images[:256].clone().requires_grad_(), []
    for model in twins(**options):
        output = model(images)
        loss = mse_loss(output, images.detach(), reduction="sum")
        results.append([output, *torch.autograd.grad(loss, [images, *model.parameters()])])
    for fast, plain in zip(*results, strict=True):
        assert_close(fast, plain, rtol=0, atol=1e-5 * plain.abs().max().item())


def test_the_autoencoder_trains_along_the_plain_forms_path(digits):
    images = digits.train.images
    fast, plain = (fit(model, images, images, epochs=4).losses for model in twins())
    assert fast == pytest.approx(plain, rel=1e-4)
    assert fast[-1] < fast[0] / 2


def test_the_cae_has_the_published_number_of_parameters():
    cae = CAE(image_shape=(1, 32, 32))
    assert cae.n_parameters == 91_424
    assert cae(torch.rand(3, 1, 32, 32)).shape == (3, 1, 32, 32)


def test_a_code_defense_counts_no_decoder():
    head = MLP(image_shape=(1, 1, 47), n_classes=10)
    defense = Defense(front=Encoder(autoencoder=Autoencoder(image_shape=SHAPE)), classifier=head)
    assert defense.n_parameters == 785 * 512 + 513 * 256 + 257 * 47 + 48 * 100 + 101 * 100 + 101 * 10


def test_pca_reconstructs_as_the_singular_value_decomposition_does(digits):
    images, pca = digits.train.images, PCA(image_shape=SHAPE, bottleneck=10)
    fit(pca, images, images, epochs=0)
    rows = images.flatten(1).double().numpy()
    u, s, vt = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    np.testing.assert_allclose(pca(images).flatten(1), u[:, :10] * s[:10] @ vt[:10] + rows.mean(0), atol=1e-4)


def test_the_blur_is_scipys_with_its_edges_renormalised():
    images = torch.rand(1, 1, 12, 20)
    blurred, edge = (gaussian_filter(x, 1.5, mode="constant", truncate=9) for x in (images[0, 0], np.ones((12, 20))))
    np.testing.assert_allclose(Blur(image_shape=(1, 12, 20), sigma=1.5)(images)[0, 0], blurred / edge, atol=1e-6)


def test_bit_depth_rounds_and_hides_no_gradient():
    pixels = torch.tensor([[-0.2, 0.1, 0.2, 0.6, 0.9, 1.3]], requires_grad=True)
    rounded = BitDepth(image_shape=(1, 2, 3), bits=2)(pixels)
    assert_close(rounded, torch.tensor([[0, 0, 1, 2, 3, 3]]) / 3)
    assert_close(torch.autograd.grad(rounded.sum(), pixels)[0], torch.ones(1, 6))


def test_the_published_threshold_by_hand():
    clean = Signals(torch.tensor([[0.9, 0.0], [0.1, 0.3], [0.0, 0.4]]), torch.tensor([0.8, 0.9, 1.0]), torch.ones(3))
    rule = {"percentile": 1, "delta": 0.05, "gamma": 0.01}
    assert published_threshold(clean, torch.tensor([0, 0, 0]), **rule) == pytest.approx(0.802 - 0.05 + (0.3 - 0.01) / 2)
    assert published_threshold(clean, torch.tensor([0, 1, 1]), **rule) == pytest.approx(0.802 - 0.05 - 0.005)


@pytest.mark.parametrize(("rate", "rejected"), [(0, 0), (0.05, 10), (0.29, 58), (0.054, 10)])
def test_a_chosen_clean_rejection_rate_is_met(rate, rejected):
    clean = Signals(torch.randn(200, 10), torch.rand(200), torch.ones(200))
    assert (clean.confidence - threshold_for_rate(clean, rate) < 0).sum() == rejected


def test_a_defense_names_the_shape_that_it_takes():
    defense = Defense(front=Blur(image_shape=SHAPE), classifier=MLP(image_shape=SHAPE, n_classes=3))
    assert copy.deepcopy(defense)(torch.rand(0, *SHAPE)).logits.shape == (0, 3)
    with pytest.raises(ValueError, match=r"\(1, 28, 28\).*got .*\(2, 1, 32, 32\)"):
        defense(torch.rand(2, 1, 32, 32))
