"""Study 2's mixed set: each test image once, either clean or under one attack at one eps."""

import torch
from torch import Tensor

from aeshield.params import Study2


class MixedSet:
    """Starts as the clean `images`, and takes its share of each adversarial set that it is offered."""

    def __init__(self, clean: Tensor, study: Study2, *, seed: int) -> None:
        self.images = clean.clone()
        hands = [(name, eps) for name in study.mixed.attacks for eps in study.attacks[name].eps]
        order = torch.randperm(len(clean), generator=torch.Generator().manual_seed(seed))
        attacked = order[round(study.mixed.clean_fraction * len(clean)) :]
        self.rows = dict(zip(hands, attacked.tensor_split(len(hands)), strict=True))

    def offer(self, attack: str, eps: float, images: Tensor) -> None:
        if (rows := self.rows.get((attack, eps))) is not None:
            self.images[rows] = images[rows]
