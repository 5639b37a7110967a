"""Our own product against torch's."""

import torch
from torch.testing import assert_close

from aeshield.core.layers import matmul
from aeshield.core.model import build


def test_a_large_product_has_torchs_values_and_gradients():
    left, right = torch.randn(200, 300, requires_grad=True), torch.randn(100, 300).T.requires_grad_()
    cotangent = torch.randn(200, 100)
    ours, theirs = (
        (out, *torch.autograd.grad(out, [left, right], cotangent)) for out in (matmul(left, right), left @ right)
    )
    assert_close(ours, theirs, rtol=1e-4, atol=1e-3)


def test_the_convolutions_work_under_torch_func():
    model, images = build("cae", {}, image_shape=(1, 8, 8), n_classes=2).requires_grad_(False), torch.rand(2, 1, 8, 8)
    (wanted,) = torch.autograd.grad(model(images.requires_grad_()).sum(), images)
    assert_close(torch.func.grad(lambda images: model(images).sum())(images), wanted)
