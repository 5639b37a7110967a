import json
import sys
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

import aeshield
from aeshield.cli import main
from aeshield.defenses.blur import Blur
from aeshield.defenses.reject import Reject

# `light` is class 0, which it would not be by the alphabet.
GREYS = {"light": [140, 160, 180, 230], "dark": [20, 70, 90, 110]}


class Answer(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def shell(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("AESHIELD_TRACEBACK", raising=False)

    def run(*arguments):
        capsys.readouterr()
        return Answer(main([str(argument) for argument in arguments]), *capsys.readouterr())

    yield run
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(scope="session")
def greys(tmp_path_factory):
    """Flat grey pictures of 4 by 6 pixels, by class."""
    folder = tmp_path_factory.mktemp("shell") / "greys"
    for name, levels in GREYS.items():
        (folder / name).mkdir(parents=True)
        for level in levels:
            Image.fromarray(np.full((4, 6), level, np.uint8)).save(folder / name / f"{level:03}.png")
    return folder


@pytest.fixture(scope="session")
def brightness(greys):
    """A saved model with logits ±(mean pixel − ½), for `light` and `dark`: eps fools it within eps of ½."""
    model = aeshield.MLP(image_shape=(1, 4, 6), n_classes=2, hidden=[])
    weight, bias = model.parameters()
    with torch.no_grad():
        weight[0], weight[1], bias[:] = 1 / 24, -1 / 24, torch.tensor([-0.5, 0.5])
    aeshield.save(model, path := greys.with_name("brightness.safetensors"), classes=list(GREYS))
    return path


@pytest.fixture(scope="session")
def cautious(brightness):
    """`brightness`, rejecting a mean pixel within 0.1 of ½."""
    defense = aeshield.Defense(front=Blur(image_shape=(1, 4, 6), sigma=0.01), classifier=aeshield.load(brightness))
    path = brightness.with_name("cautious.safetensors")
    aeshield.save(Reject(defense=defense, threshold=1.1), path, classes=list(GREYS))
    return path
