from functools import reduce
from pathlib import Path

import pytest
import torch
from ruamel.yaml import YAML

from aeshield.datasets.store import Split
from aeshield.params import load_params, overlay, params_for, read_yaml
from aeshield.studies.recipes import check_recipes

ROOT = Path(__file__).parents[2]
DEFAULT = read_yaml(ROOT / "params.yaml")
USERS_NAMES = {"datasets", "networks", "attacks", "classifiers", "purifiers", "controls", "sources", "sha256"}
USERS_NAMES |= {"models", "recipes", "by_dataset"}


@pytest.fixture
def check(tmp_path):
    def check(*changes):
        YAML(typ="safe").dump(reduce(overlay, changes, DEFAULT), tmp_path / "params.yaml")
        params = load_params(tmp_path / "params.yaml")
        for name, entry in params.datasets.items():
            sample = Split(torch.rand(4, 1, entry.size or 28, entry.size or 28), torch.arange(4) % 2)
            check_recipes(params, name, sample, len(entry.classes or range(10)))

    return check


def change(key, value):
    return reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value)


def keys(tree, parents=()):
    for key, value in tree.items():
        if not (parents and parents[-1] in USERS_NAMES):
            yield ".".join([*parents, key]), value
        if isinstance(value, dict):
            yield from keys(value, (*parents, key))


@pytest.mark.parametrize("preset", sorted((ROOT / "presets").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_preset_is_valid_and_changes_something(check, preset):
    check(read_yaml(preset))
    assert overlay(DEFAULT, read_yaml(preset)) != DEFAULT


def test_every_key_is_refused_by_name_when_misspelt(check):
    small = {"datasets": {"fashion_mnist": None}, "models": {"qae_hidden": {"by_dataset": None}}}
    for key, value in keys(overlay(DEFAULT, small)):
        with pytest.raises(ValueError, match=rf"{key.rpartition('.')[2]}x\b"):
            check(small, change(f"{key}x", 0 if value is None else value))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("seeds", [0, 0], "seeds: 0 is there twice"),
        ("backend", "qiskit", "backend: .*pennylane"),
        ("networks.mlp.train.lr", -1, r"networks\.mlp\.train\.lr"),
        ("networks.mlp.train.epochs", True, r"networks\.mlp\.train\.epochs"),
        ("networks.mlp.train", None, r"networks\.mlp: .*needs the key `train`"),
        ("networks.mlp.hidden", [0], r"networks\.mlp\.hidden\.0"),
        ("networks.mlp.kind", "resnet", r"networks\.mlp: .*'resnet'"),
        ("networks.substitute", None, "needs substitute"),
        ("networks.dae", DEFAULT["networks"]["mlp"], "dae is already taken"),
        ("networks.My-Net", DEFAULT["networks"]["mlp"], "My-Net"),
        ("datasets.mnist.classes", [3], r"datasets\.mnist\.classes"),
        ("study2.classifiers.vqc100.n_qubits", 3, r"(?s)dataset .*mnist.*vqc100: n_qubits=3 holds"),
        ("networks.mlp.target", "mine:Net", r"networks\.mlp: give either"),
        ("networks.cnn", {"kind": None, "target": "nowhere:Net"}, r"networks\.cnn: nowhere:Net cannot be imported"),
        ("models.qae_hidden.by_dataset.mnsit", {}, "by_dataset needs mnsit"),
        ("models.qae_hidden.by_dataset.fashion_mnist.train.lr", 0, r"(?s)fashion_mnist.*qae_hidden\.train\.lr"),
        ("study1.dae.train.adversary", {"eps": 0.1}, r"study1\.dae\.train\.adversary must go"),
        ("networks.mlp.train.penalties", {"fidelity": 1}, r"networks\.mlp: .*no penalty"),
        ("defenses.around", ["qae"], r"defenses\.around needs qae"),
        ("defenses.recipes.reject.coverage", 95, r"defenses\.recipes\.reject: coverage"),
        ("study2.reject.delta", "0,05", r"study2\.reject\.delta"),
        ("study2.reject.clean_rejection_rate", 5, r"study2\.reject\.clean_rejection_rate"),
        ("study2.purifiers.cae.size", "dataset", "study2: these models need one `size`"),
        ("study2.purifiers.qae.n_trash", 11, r"study2\.purifiers\.qae: n_trash"),
        ("study2.attacks.pgd.steps", 0, r"study2\.attacks\.pgd: .*steps"),
        ("study2.attacks.cw", {"kind": "carlini_wagner", "eps": [1]}, r"study2\.attacks\.cw: .*L2"),
        ("adaptive.attacks.cw", {"kind": "carlini_wagner"}, r"adaptive\.attacks\.cw: .*L2"),
        ("study2.attacks.pgd_unclipped", None, r"study2\.mixed\.attacks needs pgd_unclipped"),
        ("transfer.models", ["mlp", "cnn"], r"transfer\.models: these models need one `size`"),
        ("study2.controls.net", {"kind": "mlp"}, r"study2\.controls\.net: .*no purifier"),
        ("study2.controls.axes", {"kind": "pca"}, r"study2\.controls\.axes: .*must be fitted"),
        ("study1.code_classifier.kind", "vqc", r"study1\.code_classifier\.kind must be mlp"),
        ("study2.purifiers.qae.kind", "cae", r"study2\.purifiers\.qae\.kind must be qae"),
        ("study1.attacks.fgsm.norm", "l2", "report's attacks"),
        ("study2.attacks.pgd_unclipped.norm", "l2", r"study2\.mixed\.attacks must share"),
        ("datasets.mnist.size", 1024, r"at most 16,384 .* 32,768 GiB"),
        ("report.eps", 0.15, r"report\.eps needs 0\.15"),
    ],
)
def test_a_wrong_value_is_refused_with_its_key(check, key, value, message):
    with pytest.raises(ValueError, match=message):
        check(change(key, value))


def test_a_file_from_a_windows_editor_reads_the_same(tmp_path):
    text = (ROOT / "params.yaml").read_text().replace("lr: 0.001", "lr: 1e-3")
    (tmp_path / "params.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_params(tmp_path / "params.yaml") == load_params(ROOT / "params.yaml")


def test_a_grid_of_budgets_has_round_values_and_its_end():
    params = load_params(ROOT / "params.yaml")
    assert params.study1.attacks["fgsm"].eps == [index / 100 for index in range(1, 51)]
    assert params.study2.attacks["pgd"].eps == [0.05, 0.1, 0.15, 0.2, 0.25, 0.3]


def test_a_recipe_differs_by_dataset_only_where_it_says_so():
    params = load_params(ROOT / "params.yaml")
    shared, own = (params_for(params, name).models["qae_hidden"].train for name in ("mnist", "fashion_mnist"))
    assert shared == params.models["qae_hidden"].train
    assert own == shared.model_copy(update={"adversary": shared.adversary | {"clean_weight": 0}})
