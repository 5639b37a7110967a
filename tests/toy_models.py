"""Small models whose robustness is known in closed form."""

import math

import torch
from torch import nn

from aeshield.core.verdict import Verdict

SHAPE = (1, 6, 6)


class TwoClassLinear(nn.Module):
    """Class 0 leads class 1 by w · (x − ½) + bias."""

    def __init__(self, shape=SHAPE, bias=0.0):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        size = 0.5 + torch.rand(math.prod(shape), generator=generator)
        self.w = nn.Parameter(size * torch.randn(math.prod(shape), generator=generator).sign())
        self.bias = bias

    def lead(self, images):
        return (images.flatten(1) - 0.5) @ self.w + self.bias

    def forward(self, images):
        lead = self.lead(images)
        return torch.stack([lead / 2, -lead / 2], dim=1)

    def reach(self, eps, norm="linf"):
        """The most that a budget can take off the lead."""
        return eps * self.w.detach().norm(1 if norm == "linf" else 2).item()

    def images_with(self, leads, shape=SHAPE):
        """Grey images with these leads, and their labels."""
        w = self.w.detach()
        images = 0.5 + (torch.as_tensor(leads)[:, None] - self.bias) * w.sign() / w.abs().sum()
        return images.view(-1, *shape), torch.zeros(len(images), dtype=torch.long)


def rejecting(classifier, slack):
    return lambda images: Verdict(classifier(images), slack(images))


def network(n_classes=4, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(SHAPE), 16), nn.Tanh(), nn.Linear(16, n_classes))
    model[1].weight.data *= 4
    return model


def own_labels(model, count=24, seed=0):
    """Random images, labelled with the model's answers."""
    images = torch.rand(count, *SHAPE, generator=torch.Generator().manual_seed(seed))
    return images, model(images).argmax(dim=1)
