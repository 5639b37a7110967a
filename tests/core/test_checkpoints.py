import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import aeshield
from aeshield import Defense, load, save
from aeshield.core.files import read_tensors, write_tensors
from aeshield.core.model import build
from aeshield.core.verdict import as_verdict
from aeshield.defenses.defense import Encoder
from aeshield.defenses.reject import Reject

SHAPE = (1, 8, 8)


def make(kind, shape=SHAPE, **options):
    return build(kind, options, image_shape=shape, n_classes=3)


@pytest.fixture(scope="module")
def models():
    torch.manual_seed(0)
    vqc, pca = make("vqc", n_layers=3), make("pca", bottleneck=5)
    pca.prepare(torch.rand(20, *SHAPE))
    on_codes = Defense(front=Encoder(autoencoder=pca), classifier=make("mlp", (1, 1, 5)))
    return {
        "cnn": make("cnn"),
        "vqc": vqc,
        "cascade": Defense(front=make("autoencoder", bottleneck=4), classifier=on_codes),
        "qae_plus": Reject(defense=Defense(front=make("qae", n_layers=2), classifier=vqc), threshold=0.6),
        **{kind: Defense(front=make(kind), classifier=make("mlp")) for kind in ("cae", "blur", "bit_depth")},
    }


def test_every_kind_answers_the_same_in_a_new_process(models, tmp_path):
    images = torch.rand(5, *SHAPE)
    safetensors.torch.save_file({"images": images}, tmp_path / "images")
    for name, model in models.items():
        save(model, tmp_path / f"{name}.safetensors", classes=["10", "no", "010"])
    script = """
import json, pathlib, safetensors.torch, aeshield
from aeshield.core.verdict import as_verdict
images = safetensors.torch.load_file("images")["images"]
models = {path.stem: aeshield.load(path) for path in pathlib.Path().glob("*.safetensors")}
answers = {name: [part.tolist() for part in as_verdict(model(images))] for name, model in models.items()}
print(json.dumps({name: [model.image_shape, model.classes, answers[name]] for name, model in models.items()}))
"""
    answers = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    for name, model in models.items():
        shape, classes, verdict = answers[name]
        assert (tuple(shape), classes) == (SHAPE, ["10", "no", "010"])
        assert_close(tuple(map(torch.tensor, verdict)), tuple(as_verdict(model(images))), rtol=0, atol=1e-6)


@pytest.mark.parametrize("batch", [0, 1, 3, 17])
def test_an_images_answer_does_not_depend_on_its_batch(models, batch):
    images = torch.rand(17, *SHAPE)
    for model in models.values():
        assert_close(as_verdict(model(images[:batch])).logits, as_verdict(model(images)).logits[:batch])


def test_loading_and_saving_again_gives_the_same_bytes_and_draws_no_random_number(models, tmp_path):
    save(models["qae_plus"], tmp_path / "first", classes=["a", "b", "c"])
    state = torch.get_rng_state()
    save(load(tmp_path / "first"), tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert torch.equal(state, torch.get_rng_state())


def test_a_truncated_file_is_named(models, tmp_path):
    save(models["cnn"], tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut is damaged"):
        load(tmp_path / "cut")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"format": 2}, "format 2.*Upgrade"),
        ({}, "holds no model"),
        ({"model": {"kind": "os.path", "options": {}, "parts": {}}}, "no model of kind 'os.path'"),
    ],
)
def test_a_file_that_is_no_model_of_ours_is_refused(tmp_path, header, message):
    write_tensors(tmp_path / "file", {}, header)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "file")


def test_a_users_own_class_is_not_saved_as_something_else(tmp_path):
    class Mine(type(make("mlp"))):
        pass

    mine = Mine(image_shape=SHAPE, n_classes=3)
    for model in (mine, torch.nn.Flatten(), Defense(front=torch.nn.Identity(), classifier=make("mlp"))):
        with pytest.raises(ValueError, match="cannot be saved"):
            save(model, tmp_path / "file")
    assert not list(tmp_path.iterdir())


def test_tensors_that_share_memory_are_each_written(tmp_path):
    whole = torch.arange(6.0)
    tensors = {"whole": whole, "tied": whole, "part": whole[2:], "alone": torch.arange(5)[1:3]}
    write_tensors(tmp_path / "file", tensors, {})
    torch.testing.assert_close(read_tensors(tmp_path / "file")[0], tensors)


def test_a_kind_is_found_in_whichever_file_its_class_is(tmp_path):
    package = shutil.copytree(
        Path(aeshield.__file__).parent, tmp_path / "aeshield", ignore=shutil.ignore_patterns("__py*")
    )
    (package / "defenses/blur.py").rename(package / "classifiers/elsewhere.py")
    file = Path(__file__).parents[1] / "data/format1/models/blur.safetensors"
    script = f"import aeshield; print(type(aeshield.load({str(file)!r}).front).__module__)"
    found = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert found.stdout == "aeshield.classifiers.elsewhere\n", found.stderr
