"""One real project, run once by the real `dvc`; each test leaves it as it found it."""

import json
import os
import re
import shutil
import signal
from contextlib import contextmanager

import pandas as pd
import psutil
import pytest
import torch
from ruamel.yaml import YAML

import aeshield
from aeshield.evaluation import score
from aeshield.pipeline.files import read_json
from aeshield.pipeline.fingerprints import Fingerprints
from aeshield.report.files import metric_files, plot_files
from aeshield.report.tables import COUNTS, KEY, join_records
from tests.pipeline.project.projects import ROOT, is_dead, wait_for
from tests.pipeline.tiny import Tiny

STUDY1_DEFENSES = ["none", "dae_hidden", "dae_output", "cascade", "ae", "pca", "retrain"]


@pytest.fixture(scope="module")
def project(tmp_path_factory, sample_folder, sample_checksums):
    project = Tiny.new(tmp_path_factory.mktemp("pipeline") / "étude 1", sample_folder, sample_checksums)
    project.repro()
    project.commit()
    return project


@pytest.fixture(scope="module")
def results(project):
    return pd.read_csv(project.folder / "metrics/results.csv")


def made_since(project, known):
    """Name the pieces that really ran after those in `known`, an earlier list."""
    return list(pd.read_csv(project / "data/times.csv", header=None)[2].loc[lambda w: ~w.str.startswith("fit/")])[
        len(known) :
    ]


def test_a_second_run_does_nothing(project):
    assert not project.repro()[0]
    assert not project.run("git", "status", "--short")


def test_the_graph_and_its_lock_are_short(project):
    assert len((ROOT / "dvc.yaml").read_text().splitlines()) <= 400
    assert "src/" not in (project / "dvc.lock").read_text()


def test_the_table_has_every_system_once_with_its_clean_row(results):
    assert list(results.columns) == [*KEY, *COUNTS]
    assert not results.duplicated(KEY).any()
    studies = results[results.attack != "transfer"]
    found = set(zip(studies.classifier, studies.defense, studies.threat, strict=True))
    threats = ("semi_white", "black_box", "adaptive")
    wanted = {("mlp", defense, threat) for defense in STUDY1_DEFENSES for threat in threats}
    wanted |= {("vqc100", d, threat) for d in ("none", "cae", "qae", "qae_plus", "blur") for threat in threats[::2]}
    wanted |= {("qae_hidden", defense, threat) for defense in ("none", "reject") for threat in threats[::2]}
    assert found == wanted | {("vqc100", "smooth", "semi_white")}
    assert results[results.attack == "mixed"].eps.isna().all()
    for _, curve in results[results.attack != "mixed"].groupby(KEY[:-1]):
        assert curve.eps.min() == 0
        assert curve[COUNTS].sum(axis=1).nunique() == 1


def test_each_system_that_can_be_proved_has_its_three_figures(project, results):
    proofs = pd.read_csv(project / "metrics/proofs.csv")
    wanted = {("mlp", defense, "linear") for defense in STUDY1_DEFENSES}
    wanted |= {("vqc100", defense, "semidefinite") for defense in ("none", "blur", "cae")}
    wanted |= {("qae_hidden", defense, "semidefinite") for defense in ("none", "reject")}
    assert set(zip(proofs.classifier, proofs.defense, proofs.method, strict=True)) == wanted
    both = proofs.merge(results.query("threat == 'adaptive' and norm == 'linf'"))
    assert len(both) == len(proofs)
    assert (both.attacked == both.correct_accepted).all()
    assert len(proofs.query("proved <= attacked <= clean <= total")) == len(proofs)
    (row,) = proofs.query("classifier == 'qae_hidden' and defense == 'none' and eps == 0.1").itertuples()
    shown = read_json(project / "metrics/summary.json")["mnist"]["qae_hidden"]["none"]
    assert shown["proved"] == round(100 * row.proved / row.total, 2) > 0
    band = pd.read_csv(project / "plots/curves/robust_proofs.csv").query("row == 'qae_hidden' and line == 'attacked'")
    assert band.set_index("x").loc[0.1, ["low", "high"]].tolist() == pytest.approx(
        [shown["proved"], shown["informed"]], abs=0.01
    )


def test_a_smoothed_systems_radii_come_with_their_confidence(project):
    radii = pd.read_csv(project / "metrics/certified.csv").query("defense == 'smooth'")
    assert (set(radii.norm), set(radii.confidence)) == ({"l2"}, {0.999})
    assert radii.certified.iloc[0] > radii.certified.iloc[-1] == 0


def test_retrain_is_attacked_with_its_own_gradient(results):
    sources = results[results.defense == "retrain"].groupby("threat").source.unique().map(list).to_dict()
    assert sources == {"semi_white": ["mlp_retrain"], "black_box": ["substitute_retrain"], "adaptive": ["mlp_retrain"]}


@pytest.mark.parametrize(("classifier", "defense"), [("mlp", "dae_hidden"), ("vqc100", "qae_plus")])
def test_a_saved_defense_under_a_plain_fgsm_gives_its_row(project, results, classifier, defense):
    dataset = aeshield.load_dataset(project.folder / "data/datasets/mnist.safetensors")
    data = dataset.test + dataset.validation if classifier == "mlp" else dataset.test
    bare, whole = (
        aeshield.load(project.folder / f"data/models/mnist/0/{name}.safetensors")
        for name in (classifier, f"{classifier}_{defense}")
    )
    logits = bare(images := data.images.clone().requires_grad_())
    labels = logits.argmax(1) if classifier == "mlp" else data.labels
    (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, labels, reduction="sum"), images)
    outcome = score(whole, (data.images + 0.1 * gradient.sign()).clamp(0, 1), data.labels)
    row = results.query("defense == @defense and threat == 'semi_white' and attack == 'fgsm' and eps == 0.1")
    assert row[COUNTS].to_dict("records") == [outcome.counts]
    assert score(whole, data.images, data.labels).accuracy > 0.5  # twice chance
    assert whole.classes == ["0", "1", "3", "6"]


def test_a_stages_fingerprints_cover_the_code_that_it_imports(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    fingerprints, checked = Fingerprints(), set()
    plumbing = fingerprints.closure(["aeshield.pipeline.runner", "aeshield.pipeline.process"]) | {
        "aeshield.pipeline.entry"
    }
    for log in map(json.loads, project.imports.read_text().splitlines()):
        match log["words"]:
            case ["prepare", dataset]:
                orders = [read_json(project / f"data/survey/{dataset}.json")]
            case [stage, dataset, _, *classifier] if stage != "publish":
                orders = read_json(project / f"data/plan/{dataset}/{'/'.join([stage, *classifier])}.json")
            case _:
                continue
        covered = fingerprints.closure(module for order in orders for module in order["code"]["modules"])
        covered |= fingerprints.closure(module.rpartition(".")[0] for module in covered)  # which only name their parts
        assert not set(log["modules"]) - covered - plumbing, log["words"]
        checked.add(log["words"][0])
    assert checked == {"prepare", "train", "purify", "defend", "attack", "blind", "transfer", "informed"}


def test_two_seeds_give_means_and_spreads(project, tmp_path):
    """The second seed is the first with no answer right, so each mean is half, and each sd is 1/√2 of the figure."""
    tables = join_records(
        (project / "data/work").rglob("scores.json"), read_json(project / "data/plan/report.json")["curves"]
    )
    second = {name: table.assign(seed=1) for name, table in tables.items() if name != "curves"}
    attacked = second["results"].eps > 0
    second["results"].loc[attacked, "wrong_accepted"] += second["results"].correct_accepted
    second["results"].loc[attacked, "correct_accepted"] = 0
    tables |= {name: pd.concat([tables[name], second[name]], ignore_index=True) for name in second}
    for name, content in (metric_files(tables) | plot_files(tables)).items():
        (tmp_path / name.removeprefix("curves/")).write_bytes(content)
    one, two = (
        json.loads((folder / "summary.json").read_text())["mnist"]["mlp"]["dae_hidden"]
        for folder in (project.folder / "metrics", tmp_path)
    )
    for name in ("blind", "retained_semi_white"):
        assert one[name] > 10
        assert (two[name], two[f"{name}_sd"]) == pytest.approx((one[name] / 2, one[name] / 2**0.5), abs=0.02)
    curves = pd.read_csv(tmp_path / "study1_retained.csv").query("x > 0")
    assert (curves.high - curves.y).tolist() == pytest.approx((curves.y * 2**0.5).tolist(), abs=0.001)


def test_a_branch_with_another_delta_compares_with_main(project, tmp_path):
    branch = project.copy(tmp_path)
    known = made_since(branch, [])
    for file in ("plots/mine.png", "metrics/mine.csv", "data/models/mnist/0/mine.safetensors"):
        (branch / file).write_text("mine")
    branch.set("defenses.qae_plus.delta", -0.2)
    stages = {f"{name}@mnist-0-vqc100" for name in ("defend", "attack", "blind", "informed")}
    assert branch.repro()[0] == {*stages, "transfer@mnist-0", "publish@mnist-0", "report"}
    assert {piece.split("/")[2].split("-")[0] for piece in made_since(branch, known)} == {"qae_plus", "vqc100"}
    assert all("qae_plus" in piece for piece in made_since(branch, known))
    assert len(list(branch.folder.glob("[pmd]*/**/mine.*"))) == 3
    changes = json.loads(branch.run("dvc", "metrics", "diff", "main", "--json"))["metrics/summary.json"]
    assert changes["mnist.vqc100.qae_plus.clean_coverage"]["diff"] < 0
    assert all(key.startswith("mnist.vqc100.qae_plus.") for key in changes)
    branch.run("dvc", "plots", "diff", "main")
    page = (branch / "dvc_plots/index.html").read_text()
    assert "<script src" not in page
    charts = [json.loads(spec) for spec in re.findall(r"var spec = (.*);", page)]
    assert len(charts) == len(list((branch / "plots/curves").iterdir())) > 5
    (chart,) = (chart for chart in charts if "study1_retained" in chart["title"]["text"])
    lines = {(point["line"], point["rev"]) for point in chart["data"]["values"]}
    assert lines == {(defense, revision) for defense in STUDY1_DEFENSES for revision in ("main", "workspace")}


def test_a_deleted_study_leaves_no_row_plot_or_model_and_trains_nothing(project, tmp_path):
    copy = project.copy(tmp_path)
    known = made_since(copy, [])
    for name in ("study1", "game", "noise", "robust", "across"):
        copy.set(f"studies.{name}", None)
    copy.set("classifiers", dict.fromkeys(["mlp", "substitute", "qae_hidden"]))
    assert "so they are not trained: cnn" in copy.repro()[1]
    assert not made_since(copy, known)
    assert set(pd.read_csv(copy / "metrics/results.csv").classifier) == {"vqc100"}
    assert not [*(copy / "plots").rglob("study1*"), *(copy / "data/models").rglob("mlp*")]


def test_a_misspelt_key_stops_the_run_before_any_training(project, tmp_path):
    copy = project.copy(tmp_path)
    copy.set("classifiers.mlp.hiden", [5])
    ran, output = copy.repro(fails=True)
    assert not ran
    assert "classifiers.mlp.hiden: there is no such key" in output
    assert "Traceback" not in output


def test_the_same_seed_gives_the_same_bytes(project, tmp_path):
    copy = project.copy(tmp_path)
    known = made_since(copy, [])
    stages = ["purify@mnist-0", *(f"{name}@mnist-0-vqc100" for name in ("train", "informed")), "defend@mnist-0-mlp"]
    shutil.rmtree(copy / "data/shelf", ignore_errors=True)
    assert copy.repro("--force", "--single-item", *stages, "report")[0] == {*stages, "report"}
    assert {"train/vqc100/model", "defend/mlp/dae-8x8", "informed/vqc100/qae_plus-strong"} <= {*made_since(copy, known)}
    assert not copy.repro()[0]
    assert not copy.run("git", "status", "--short")


def test_pennylane_trains_the_same_classifier(project, tmp_path):
    copy, file = project.copy(tmp_path), "data/work/mnist/0/train/vqc100/model/model.safetensors"
    copy.set("backend", "pennylane")
    assert copy.repro("train@mnist-0-vqc100", "train@mnist-0-mlp")[0] == {"train@mnist-0-vqc100"}
    assert "aeshield.quantum.pennylane.reference" in copy.imports.read_text().splitlines()[-1]
    images = torch.rand(20, 1, 8, 8)
    ours, theirs = (aeshield.load(each / file)(images) for each in (project, copy))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3)


TRAIN = "train mnist 0 mlp"
TRAINED = "data/work/mnist/0/train/mlp/model"


@pytest.fixture
def slow(project, tmp_path):
    slow = project.copy(tmp_path)
    slow.set("classifiers.mlp.train.epochs", 300)
    slow.stage("plan")
    return slow


@contextmanager
def in_mid_training(project, *command):
    with project.start(*command or ["python", "-m", "stages", *TRAIN.split()]) as process:
        wait_for(lambda: process.poll() is not None or list((project / "data/resume").rglob("*.safetensors")))
        assert process.poll() is None
        yield process


def first_step(output):
    return int(re.search(r"\| (\d+)/", output)[1])


def test_a_small_dataset_gets_enough_epochs_for_the_fewest_steps(project, tmp_path):
    copy = project.copy(tmp_path)
    copy.set("min_steps", 200)
    copy.set("classifiers.mlp.train", {"epochs": 1, "batch_size": 150})  # two steps an epoch
    copy.stage("plan")
    copy.stage(TRAIN)
    assert len(read_json(copy / f"{TRAINED}/history.json")["losses"]) == 100


def test_a_killed_stage_resumes_to_the_same_bytes(slow):
    model = slow / f"{TRAINED}/model.safetensors"
    assert first_step(slow.stage(TRAIN)) == 0
    unbroken = model.read_bytes()
    shutil.rmtree(slow / "data/shelf")
    with in_mid_training(slow) as process:
        process.kill()
    assert not model.exists()
    assert first_step(slow.stage(TRAIN)) > 0
    assert model.read_bytes() == unbroken
    assert not list((slow / "data/resume").rglob("*.safetensors"))


def test_a_stage_dies_with_dvc_whatever_shell_started_it(slow, monkeypatch):
    monkeypatch.delenv("SHELL", raising=False)
    slow.set("classifiers.mlp.train.epochs", 100_000)
    with in_mid_training(slow, "dvc", "repro", "train@mnist-0-mlp") as process:
        children = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        os.kill(process.pid, signal.SIGKILL)
        assert children
        wait_for(lambda: all(map(is_dead, children)), seconds=10)


def test_an_edit_of_its_code_during_a_stage_fails_it_and_its_epochs_are_not_resumed(slow):
    with in_mid_training(slow) as process:
        slow.edit("src/aeshield/classifiers/mlp.py", ".relu_()", ".tanh()")
        output, _ = process.communicate()
    assert process.returncode
    assert "changed since this run was planned" in output
    slow.stage("plan")
    assert first_step(slow.stage(TRAIN)) == 0


def test_figures_are_not_filed_under_parameters_that_were_edited_during_the_run(project, tmp_path):
    copy = project.copy(tmp_path)
    copy.set("classifiers.mlp.train.lr", 0.002)
    assert "params.yaml changed since this run was planned" in copy.stage("report", fails=True)


def test_the_game_table_is_what_its_saved_defenders_do(project):
    game = pd.read_csv(project.folder / "metrics/game.csv").set_index(["defender", "attacker"])
    test = aeshield.load_dataset(project.folder / "data/datasets/mnist.safetensors").test[:50]
    defenders = [aeshield.load(project.folder / f"data/models/mnist/0/game/defender{r}.safetensors") for r in (0, 1)]
    for turn, known in enumerate(defenders):
        for row, defender in enumerate(defenders):
            (outcome,) = aeshield.evaluate(
                defender, test.images, test.labels, 0.1, attack=aeshield.PGD(steps=5), source=known
            )
            assert game.right[row, turn + 1] == outcome.correct_accepted
    assert game.right[1, 1] != game.right[0, 1]


@pytest.mark.long
def test_a_tables_fixed_feature_holds_in_attacks_training_and_proofs(project, tmp_path):
    copy, scale = project.copy(tmp_path), {"fixed": 0}
    rows = {"fixed": [0.3, 0.7] * 50, "noise": torch.rand(100).tolist(), "label": [0, 1] * 50}
    pd.DataFrame(rows).to_csv(copy / "table.csv", index=False)
    train = {"epochs": 40, "batch_size": 32, "lr": 0.1, "adversary": {"eps": 0.5, "steps": 2, "scale": scale}}
    attacks = {"free": {"kind": "fgsm", "eps": [0.5]}, "held": {"like": "free", "scale": scale}}
    params = {
        "seeds": [0],
        "sources": {},
        "datasets": {"table": {"path": "table.csv"}},
        "classifiers": {"net": {"kind": "mlp", "hidden": [], "train": train}},
        "attacks": attacks,
        "studies": {"mine": {"classifiers": ["net"], "blind": list(attacks), "informed": list(attacks)}},
    }
    YAML().dump(params, copy / "params.yaml")
    copy.repro("blind", "informed")
    tables = join_records((copy / "data/work/table").rglob("scores.json"), [])
    left = tables["results"].query("eps > 0").groupby("attack").correct_accepted.agg(list).to_dict()
    assert left == {"free": [0, 0], "held": [20, 20]}
    assert tables["proofs"].query("eps > 0").set_index("attack").proved.to_dict() == {"free": 0, "held": 20}


def test_own_data_and_code_join_as_the_docs_say_and_rerun_when_edited(project, tmp_path):
    from sklearn.datasets import load_digits

    copy, page = project.copy(tmp_path), (ROOT / "docs/own.md").read_text()
    for name, code in re.findall(r"```python\n# (own/\w+\.py)\n(.*?)```", page, flags=re.DOTALL):
        (copy.folder / name).write_text(code)
    for block in re.findall(r"```yaml\n(.*?)```", page, flags=re.DOTALL):
        for key, value in YAML(typ="safe").load(block).items():
            copy.set(key, value)
    table = load_digits(as_frame=True).frame
    table.to_csv(copy.folder / "digits.csv", index=False)
    target = "informed@digits-0-my_net"
    copy.repro(target)
    pieces = sorted((copy / "data/work/digits/0/informed/my_net").glob("cautious-*/scores.json"))
    rows = [row for piece in pieces for row in read_json(piece).get("results", [])]
    assert rows[0]["correct_accepted"] > 0.8 * sum(rows[0][count] for count in COUNTS)
    assert sum(row["correct_rejected"] for row in rows) > 0
    assert {row["attack"] for row in rows} == {"strong", "darken"}

    known = made_since(copy, [])
    with (copy / "own/my_attacks.py").open("a") as file:
        file.write("EDITED = True\n")
    assert copy.repro(target)[0] == {target}
    assert {piece.partition("-")[2] for piece in made_since(copy, known)} == {"darken"}
    table[:1000].to_csv(copy / "digits.csv", index=False)
    assert copy.repro("prepare")[0] == {"prepare@digits"}
