import re
from functools import reduce
from pathlib import Path

import pytest
import torch

from aeshield.datasets.store import Split
from aeshield.pipeline.fingerprints import Fingerprints
from aeshield.pipeline.params.reading import check_params, load_params
from aeshield.pipeline.params.trees import overlay, parse_yaml, read_yaml, under_preset
from aeshield.pipeline.trial import try_out
from tests.pipeline.tiny import change

ROOT = Path(__file__).parents[2]
DEFAULT = read_yaml(ROOT / "params.yaml")
ONE_DATASET = {"datasets": {"fashion_mnist": None, "mnist": {"size": 8}}, "classifiers": {"vqc100": {"n_layers": 2}}}
USERS_NAMES = {"datasets", "attacks", "classifiers", "defenses", "studies", "sources", "by_dataset"}


@pytest.fixture
def check(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "own")
    fingerprints = Fingerprints()

    def check(*changes):
        for name, params in check_params(reduce(under_preset, changes, DEFAULT)).items():
            entry = params.datasets[name]
            sample = Split(torch.rand(8, 1, entry.size or 28, entry.size or 28), torch.arange(8) % 2)
            header = {"classes": list(map(str, entry.classes or range(10))), "preprocessing": None}
            plan, _ = try_out(params, name, sample, header, fingerprints)
        return plan

    return check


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
    small = overlay(ONE_DATASET, change("classifiers.qae_hidden.by_dataset", None))
    for key, value in keys(overlay(DEFAULT, small)):
        with pytest.raises(ValueError, match=rf"{key.rpartition('.')[2]}x\b"):
            check(small, change(f"{key}x", 0 if value is None else value))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("seeds", [0, 0], "seeds: 0 is there twice"),
        ("backend", "qiskit", "backend: .*pennylane"),
        ("classifiers.mlp.train.lr", -1, r"classifiers\.mlp\.train\.lr"),
        ("classifiers.mlp.train.epochs", True, r"classifiers\.mlp\.train\.epochs"),
        ("classifiers.mlp.train.schedule", "steps", r"classifiers\.mlp: .*schedule"),
        ("classifiers.mlp.train", None, r"classifiers\.mlp: .*needs the key `train`"),
        ("classifiers.mlp.hidden", [0], r"classifiers\.mlp\.hidden\.0"),
        ("classifiers.mlp.kind", "resnet", r"classifiers\.mlp: .*'resnet'"),
        ("classifiers.mlp.like", "mlp", "not in a circle"),
        ("classifiers.substitute", None, "needs substitute"),
        ("classifiers.My-Net", {"like": "mlp"}, "My-Net"),
        ("datasets.mnist.classes", [3], r"datasets\.mnist\.classes"),
        ("classifiers.vqc100.n_qubits", 3, r"(?s)dataset .*mnist.*vqc100: n_qubits=3 holds"),
        ("classifiers.mlp.target", "mine:Net", r"classifiers\.mlp: give either"),
        (
            "classifiers.cnn",
            {"kind": None, "target": "nowhere:Net"},
            r"classifiers\.cnn: nowhere:Net cannot be imported",
        ),
        ("classifiers.qae_hidden.by_dataset.mnsit", {}, "by_dataset needs .*mnsit"),
        ("classifiers.qae_hidden.by_dataset.mnist.train.lr", 0, r"(?s)mnist.*qae_hidden\.train\.lr"),
        ("classifiers.mlp.train.penalties", {"fidelity": 1}, r"classifiers\.mlp: .*no penalty"),
        ("defenses.cae.train.adversary", {"eps": 0.1}, r"defenses\.cae: .*adversary"),
        ("defenses.cae.train.jitter", 0.1, r"defenses\.cae: .*jitter"),
        ("defenses.ae.on_codes.train.jitter", 0.1, r"defenses\.ae: .*jitter"),
        ("defenses.ae.on_codes.train.adversary", {"eps": 0.1}, r"defenses\.ae: .*adversary"),
        ("defenses.reject.coverage", 95, r"defenses\.reject: coverage"),
        ("defenses.reject.after", "reject", "leads back"),
        ("defenses.qae_plus.delta", "0,05", r"defenses\.qae_plus\.delta"),
        ("defenses.qae_plus.after", "qea", r"defenses\.qae_plus\.after needs qea"),
        ("defenses.cae.size", "dataset", r"defenses\.cae: `size` must go"),
        ("defenses.qae.n_trash", 11, r"defenses\.qae: n_trash"),
        ("defenses.blur", {"kind": "mlp", "sigma": None}, r"defenses\.blur: .*no purifier"),
        ("defenses.none", {"kind": "blur"}, r"defenses\.none: .*their own use"),
        ("defenses.blur.shown_as", "cae", "two models would both be called vqc100_cae"),
        ("attacks.pgd.steps", 0, r"attacks\.pgd: .*steps"),
        ("attacks.strong.kind", "carlini_wagner", r"attacks\.strong: .*L2"),
        ("attacks.strong.labels", "predicted", r"attacks\.strong\.labels must go"),
        ("attacks.pgd.shown_as", "fgsm", r"attacks\.fgsm and attacks\.pgd both meet vqc100"),
        ("attacks.pgd_unclipped.norm", "l2", r"studies\.study2\.mixed\.attacks must share"),
        ("studies.study2.blind", ["fgsm"], r"study2\.mixed\.attacks needs fgsm_unclipped"),
        ("studies.study1.defenses", ["ae"], "add that to its defenses"),
        ("datasets.mnist.size", 1024, "at most 16,384"),
    ],
)
def test_a_wrong_value_is_refused_with_its_key(check, key, value, message):
    with pytest.raises(ValueError, match=message):
        check(ONE_DATASET, change(key, value))


def renamed(tree, names):
    if isinstance(tree, dict):
        return {names.get(key, key): value if key == "kind" else renamed(value, names) for key, value in tree.items()}
    return [renamed(each, names) for each in tree] if isinstance(tree, list) else names.get(tree, tree)


def test_a_name_selects_nothing(check):
    names = dict(mlp="vqc100", vqc100="mlp", study1="study2", study2="study1", dae="qae", qae="dae")
    names |= dict(fgsm="fgsm_unclipped", fgsm_unclipped="fgsm", strong="weak")
    plain = overlay(overlay(DEFAULT, ONE_DATASET), change("attacks.fgsm_fine.shown_as", None))

    def work(tree):
        pieces = check(tree | {"inherit": False}).pieces.values()
        return [(piece.work, piece.settings.get("recipe"), piece.settings.get("attack")) for piece in pieces]

    assert work(renamed(plain, names)) == work(plain)


def test_every_defense_goes_around_every_classifier_and_a_reject_rule_after_each(check):
    classifiers, defenses = list(DEFAULT["classifiers"]), ["none", *DEFAULT["defenses"]]
    rules = {f"{name}_then_reject": {"like": "reject", "after": name} for name in defenses}
    transfer = {"sources": ["mlp", "vqc100"], "attacks": ["fgsm"]}
    study = dict(classifiers=classifiers, defenses=[*defenses, *rules], transfer=transfer, informed=["strong"])
    studies = dict.fromkeys(DEFAULT["studies"]) | {"all": study}
    plan = check(ONE_DATASET, change("datasets.mnist.size", 7), {"defenses": rules, "studies": studies})
    assert len(plan.curves) == len(classifiers) * 2 * len(defenses) * 3
    # A purifier that meets no attack is trained once for each size of image.
    assert [path for path in plan.pieces if "/cae-" in path and "purify" in path] == [
        "purify/cae-7x7",
        "purify/cae-8x8",
    ]


def test_the_grid_preset_is_144_cells_in_45_lines(check):
    plan = check(preset := read_yaml(ROOT / "presets/grid.yaml"))
    cells = {(curve["classifier"], curve["defense"], curve["threat"]) for curve in plan.curves}
    assert len(cells) * len(preset["seeds"]) == 144
    assert len((ROOT / "presets/grid.yaml").read_text().splitlines()) <= 45


def test_a_file_from_a_windows_editor_reads_the_same(tmp_path):
    text = (ROOT / "params.yaml").read_text().replace("lr: 0.001", "lr: 1e-3")
    (tmp_path / "params.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_params(tmp_path / "params.yaml") == load_params(ROOT / "params.yaml")


def test_a_grid_of_budgets_has_round_values_and_its_end():
    attacks = load_params(ROOT / "params.yaml")["mnist"].attacks
    assert attacks["fgsm_fine"].eps == [index / 100 for index in range(1, 51)]
    assert attacks["pgd"].eps == [0.05, 0.1, 0.15, 0.2, 0.25, 0.3]


def test_a_recipe_differs_by_dataset_only_where_it_says_so():
    shared, own = (params.classifiers["qae_hidden"].train for params in load_params(ROOT / "params.yaml").values())
    assert own == shared.model_copy(update={"adversary": shared.adversary | {"clean_weight": 0}}) != shared


def test_the_manuals_example_is_a_whole_file(check):
    text = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/tutorials/study.md").read_text(), re.DOTALL)[1]
    assert len(check(parse_yaml(text, "the manual") | {"inherit": False}).curves) == 2 * 2 * 2
