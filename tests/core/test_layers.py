"""Our own product against torch's."""

import pytest
import torch
from torch.testing import assert_close

from aeshield.core.layers import matmul
from aeshield.core.model import build


@pytest.mark.parametrize("turn_left", [False, True])
@pytest.mark.parametrize("turn_right", [False, True])
def test_matmul_is_the_matrix_product_in_any_layout(turn_left, turn_right):
    left = (torch.randn(300, 130).T if turn_left else torch.randn(130, 300)).requires_grad_()
    right = (torch.randn(170, 300).T if turn_right else torch.randn(300, 340)[:, ::2]).requires_grad_()
    cotangent = torch.randn(130, 170)
    ours, exact = matmul(left, right), (left.double() @ right.double()).float()
    assert_close(ours, exact, rtol=0, atol=1e-4)
    gradients = [torch.autograd.grad(product, [left, right], cotangent) for product in (ours, exact)]
    assert_close(*gradients, rtol=0, atol=1e-4)


def test_the_convolutions_work_under_torch_func():
    model, images = build("cae", {}, image_shape=(1, 8, 8), n_classes=2).requires_grad_(False), torch.rand(2, 1, 8, 8)
    (wanted,) = torch.autograd.grad(model(images.requires_grad_()).sum(), images)
    assert_close(torch.func.grad(lambda images: model(images).sum())(images), wanted)
