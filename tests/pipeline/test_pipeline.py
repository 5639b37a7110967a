"""One real project, run once by the real `dvc`; each test leaves it as it found it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import networkx
import pandas as pd
import pytest
import torch
from ruamel.yaml import YAML

import aeshield
from aeshield.cli.project.presets import copy_project
from aeshield.evaluation import score
from aeshield.params import STUDY1_DEFENSES, load_params, overlay, read_yaml
from aeshield.report.files import write_metrics, write_plots
from aeshield.report.tables import COUNTS, KEY, join_records

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


class Project:
    def __init__(self, folder, log):
        self.folder, self.log = folder, log
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = os.environ | {"PATH": path, "PYTHONPATH": str(HERE / "spy"), "IMPORT_LOG": str(log)}
        self.env |= {"DVC_NO_ANALYTICS": "1", "DVC_SITE_CACHE_DIR": str(log.parent / "site")}

    def start(self, command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command.split(), cwd=self.folder, env=self.env, **pipes)

    def run(self, command, *, fails=False):
        with self.start(command) as process:
            output, _ = process.communicate()
        assert bool(process.returncode) == fails, output
        return output

    def repro(self, arguments="", **options):
        """Return the stages that ran, and the output."""
        output = self.run(f"dvc repro {arguments}", **options)
        return set(re.findall(r"Running stage '(.*)'", output)), output

    def set(self, key, value):
        change = reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value)
        YAML().dump(overlay(read_yaml(self.folder / "params.yaml"), change), self.folder / "params.yaml")

    @contextmanager
    def edited(self, key, value):
        before = (self.folder / "params.yaml").read_bytes()
        self.set(key, value)
        try:
            yield
        finally:
            (self.folder / "params.yaml").write_bytes(before)

    def copy(self, folder):
        return Project(shutil.copytree(self.folder, folder / "project"), folder / "imports")


@pytest.fixture(scope="module")
def project(tmp_path_factory, sample_folder, sample_checksums):
    home = tmp_path_factory.mktemp("pipeline")
    project = Project(home / "étude 1", home / "imports")
    source = {"from": [{"folder": str(sample_folder)}], "sha256": sample_checksums}
    presets = read_yaml(ROOT / "presets/smoke.yaml"), read_yaml(HERE / "tiny.yaml")
    copy_project(ROOT, project.folder, *presets, {"sources": {"mnist": source, "fashion_mnist": None}})
    shutil.copy(ROOT / ".gitignore", project.folder)
    for command in ("git init --initial-branch main", "dvc init", "dvc config core.check_update false", "dvc repro"):
        project.run(command)
    project.run("git add --all")
    project.run("git -c user.name=test -c user.email=test@example.org commit --message=run")
    return project


@pytest.fixture(scope="module")
def results(project):
    return pd.read_csv(project.folder / "metrics/results.csv")


def kinds(stages):
    """Drop the dataset and the seed, which are the same throughout."""
    return {re.sub(r"@mnist(-0)?-?", " ", stage).strip() for stage in stages}


def test_a_second_run_does_nothing(project):
    ran, output = project.repro()
    assert not ran
    assert "up to date" in output


def test_the_table_has_every_system_once_with_its_clean_row(results):
    assert list(results.columns) == [*KEY, *COUNTS]
    assert not results.duplicated(KEY).any()
    studies = results[results.attack != "transfer"]
    found = set(zip(studies.classifier, studies.defense, studies.threat, strict=True))
    threats = ("semi_white", "black_box", "adaptive")
    wanted = {("mlp", defense, threat) for defense in [*STUDY1_DEFENSES, "dae_hidden_k4"] for threat in threats}
    wanted |= {("vqc100", d, threat) for d in ("none", "cae", "qae", "qae_plus", "blur") for threat in threats[::2]}
    wanted |= {("qae_hidden", defense, threat) for defense in ("none", "reject") for threat in threats[::2]}
    assert found == wanted
    assert results[results.attack == "mixed"].eps.isna().all()
    for _, curve in results[results.attack != "mixed"].groupby(KEY[:-1]):
        assert curve.eps.min() == 0
        assert curve[COUNTS].sum(axis=1).nunique() == 1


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


def test_every_stage_lists_the_code_that_it_imports(project):
    deps = {stage["cmd"]: stage["deps"] for stage in read_yaml(project.folder / "dvc.lock")["stages"].values()}
    logs = [json.loads(line) for line in project.log.read_text().splitlines()]
    assert {log["cmd"] for log in logs} == set(deps)
    for log in logs:
        files = [Path(file).relative_to(project.folder) for file in log["files"] if not file.endswith("__init__.py")]
        unlisted = [str(file) for file in files if not any(file.is_relative_to(d["path"]) for d in deps[log["cmd"]])]
        assert not unlisted, log["cmd"]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_examples_run(project, page, monkeypatch, tmp_path):
    shutil.copytree(project.folder / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), flags=re.DOTALL):
        exec(block, {})


def leaves(tree, key=""):
    if not isinstance(tree, dict):
        return {key}
    return {leaf for name, value in tree.items() for leaf in leaves(value, f"{key}{name}.")}


def test_every_parameter_makes_some_stage_stale(project):
    lock = read_yaml(project.folder / "dvc.lock")["stages"].values()
    listed = {leaf for stage in lock for leaf in leaves(stage.get("params", {}).get("params.yaml", {}))}
    assert not leaves(read_yaml(project.folder / "params.yaml")) - listed


def test_two_seeds_give_means_and_spreads(project, tmp_path):
    """The second seed is the first with no answer right, so each mean is half, and each sd is 1/√2 of the figure."""
    tables = join_records(sorted((project.folder / "data/scores").rglob("*.json")))
    second = {name: table.assign(seed=1) for name, table in tables.items()}
    attacked = second["results"].eps > 0
    second["results"].loc[attacked, "wrong_accepted"] += second["results"].correct_accepted
    second["results"].loc[attacked, "correct_accepted"] = 0
    tables = {name: pd.concat([tables[name], second[name]], ignore_index=True) for name in tables}
    for write in (write_metrics, write_plots):
        write(tables, load_params(project.folder / "params.yaml").report, tmp_path)
    one, two = (
        json.loads((folder / "summary.json").read_text())["mnist"]["mlp"]["dae_hidden"]
        for folder in (project.folder / "metrics", tmp_path)
    )
    for name in ("blind", "retained_semi_white"):
        assert one[name] > 10
        assert (two[name], two[f"{name}_sd"]) == pytest.approx((one[name] / 2, one[name] / 2**0.5), abs=0.02)
    curves = pd.read_csv(tmp_path / "study1_retained.csv").query("x > 0")
    assert (curves.high - curves.y).tolist() == pytest.approx((curves.y * 2**0.5).tolist(), abs=0.001)


def scoring(*names):
    return {f"{stage}{name}" for stage in ("evaluate", "adaptive") for name in names}


QAE_PLUS = {"calibrate vqc100", "noise vqc100_qae_plus", *scoring("_qae_plus vqc100")}
SWEEP = {"train_sweep_dae 4", "train_sweep_hidden 4", *scoring("_sweep 4")}
DAE = {"game", "train_dae", "train_dae_hidden", "defend_mlp", *scoring("_mlp"), *SWEEP}
OF_VQC = {"_baselines vqc100", " vqc100-cae", " vqc100-qae", "_qae_plus vqc100"}
EVALUATE_VQC = {f"evaluate{name}" for name in OF_VQC}
TRANSFER = {"transfer cnn", "transfer vqc100"}
ALONE = {"adaptive_model qae_hidden", "adaptive_around qae_hidden-reject"}
RERUNS = [
    (
        "defenses.recipes.reject.coverage",
        0.9,
        {f"{stage}_around qae_hidden-reject" for stage in ("defend", "adaptive")},
    ),
    (
        "models.qae_hidden.train.adversary.eps",
        0.2,
        {"train_model qae_hidden", "defend_around qae_hidden-reject", *ALONE},
    ),
    ("game.rounds", 2, {"game"}),
    ("study2.reject.delta", 0.2, QAE_PLUS),
    (
        "study2.purifiers.qae.n_layers",
        2,
        {"train_purifier qae", "defend vqc100-qae", *scoring(" vqc100-qae"), *QAE_PLUS},
    ),
    ("study2.controls.blur.sigma", 2, scoring("_baselines vqc100")),
    ("study2.mixed.clean_fraction", 0.5, EVALUATE_VQC),
    ("study2.attacks.noise", {"kind": "random_noise", "eps": [0.1]}, {"attack vqc100-noise", *EVALUATE_VQC}),
    ("study1.dae.train.epochs", 1, DAE),
    ("study1.noise.eps", [0.3], {*DAE, "retrain", "attack_mlp fgsm", "evaluate_sweep 4"}),
    ("study1.pca.bottleneck", 5, {"train_encoder pca", "train_on_codes pca", *scoring("_mlp")}),
    ("study1.retrain_gradient", "original", {"evaluate_mlp"}),
    ("study1.sweep.bottlenecks", [2, 4], {stage.replace("4", "2") for stage in SWEEP}),
    ("networks.cnn.channels", [4], {"train_network cnn", "attack_for_transfer cnn", *TRANSFER}),
    (
        "adaptive.n_images",
        5,
        {"adaptive_mlp", "adaptive_sweep 4", "certify vqc100", *(f"adaptive{name}" for name in OF_VQC), *ALONE},
    ),
    ("certificates.n_images", 5, {"certify vqc100"}),
    ("report.eps", 0.3, set()),
]


@pytest.fixture(scope="module")
def graph(project):
    return networkx.DiGraph(re.findall(r'"(.*)" -> "(.*)"', project.run("dvc dag --dot")))


def stale_stages(project, graph):
    """Return what `dvc status` finds changed, and all that follows from it. These two outputs stay as they are."""
    changed = set(json.loads(project.run("dvc status --json"))) - {"check", "download@mnist"}
    return changed.union(*(networkx.descendants(graph, stage) for stage in changed & set(graph)))


@pytest.mark.parametrize(("key", "value", "stages"), RERUNS, ids=[key for key, _, _ in RERUNS])
def test_a_changed_key_reruns_exactly_these_stages(project, graph, key, value, stages):
    with project.edited(key, value):
        assert kinds(stale_stages(project, graph)) == {*stages, "report"}


@pytest.mark.parametrize(
    ("key", "value", "mark"),
    [
        ("seeds", [0, 1], "@mnist-1"),
        ("datasets.pair", {"path": "data/raw/mnist", "classes": [3, 6]}, "@pair"),
        ("study2.classifiers.vqc2", {"kind": "vqc", "n_layers": 2}, "-vqc2"),
    ],
)
def test_an_added_entry_leaves_all_that_was_there_cached(project, graph, key, value, mark):
    with project.edited(key, value):
        assert {stage for stage in stale_stages(project, graph) if mark not in stage} == {"report"}


def test_a_branch_with_another_delta_compares_with_main(project, tmp_path):
    branch = project.copy(tmp_path)
    branch.set("study2.reject.delta", -0.2)
    assert kinds(branch.repro()[0]) == {"check", *QAE_PLUS, "report"}
    changes = json.loads(branch.run("dvc metrics diff main --json"))["metrics/summary.json"]
    assert changes["mnist.vqc100.qae_plus.clean_coverage"]["diff"] < 0
    assert all(key.startswith("mnist.vqc100.qae_plus.") for key in changes)
    branch.run("python -m stages.tools.page")
    branch.run("dvc plots diff main")
    page = (branch.folder / "dvc_plots/index.html").read_text()
    assert "<script src" not in page
    charts = [json.loads(spec) for spec in re.findall(r"var spec = (.*);", page)]
    assert len(charts) == len(read_yaml(ROOT / "dvc.yaml")["plots"])
    lines = {(point["line"], point["rev"]) for point in charts[0]["data"]["values"]}
    assert lines == {(defense, revision) for defense in STUDY1_DEFENSES for revision in ("main", "workspace")}


def test_a_misspelt_key_stops_the_run_before_any_training(project, tmp_path):
    copy = project.copy(tmp_path)
    copy.set("networks.mlp.hiden", [5])
    ran, output = copy.repro(fails=True)
    assert ran == {"check"}
    assert "networks.mlp.hiden: there is no such key" in output
    assert "Traceback" not in output


def test_the_same_seed_gives_the_same_bytes(project, tmp_path):
    copy = project.copy(tmp_path)
    stages = [
        "train_dae@mnist-0",
        "train_vqc@mnist-0-vqc100",
        "train_purifier@mnist-0-cae",
        "adaptive_qae_plus",
        "report",
    ]
    assert len(copy.repro(f"--force --single-item {' '.join(stages)}")[0]) == len(stages)
    assert not copy.repro()[0]
    assert copy.run("git status --short").split() == ["M", "dvc.lock"]  # the training times alone


def test_pennylane_trains_the_same_classifier(project, tmp_path):
    copy, file = project.copy(tmp_path), "data/models/mnist/0/vqc100.safetensors"
    copy.set("backend", "pennylane")
    assert copy.repro("--single-item train_vqc")[0] == {"train_vqc@mnist-0-vqc100"}
    assert "quantum/reference.py" in copy.log.read_text()
    images = torch.rand(20, 1, 8, 8)
    ours, theirs = (aeshield.load(folder / file)(images) for folder in (project.folder, copy.folder))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3)


TRAIN = "python -m stages.train_classifier mnist 0 mlp"


@pytest.fixture
def slow(project, tmp_path):
    slow = project.copy(tmp_path)
    slow.set("networks.mlp.train.epochs", 300)
    return slow


@contextmanager
def in_mid_training(project):
    with project.start(TRAIN) as process:
        while not list((project.folder / "data/resume").rglob("*.safetensors")):
            assert process.poll() is None
            time.sleep(0.01)
        yield process


def first_step(output):
    return int(re.search(r"\| (\d+)/", output)[1])


def test_a_small_dataset_gets_enough_epochs_for_the_fewest_steps(project, tmp_path):
    copy = project.copy(tmp_path)
    copy.set("min_steps", 200)
    copy.set("networks.mlp.train", {"epochs": 1, "batch_size": 150})  # two steps an epoch
    copy.run(TRAIN)
    assert len(json.loads((copy.folder / "data/history/mnist/0/mlp.json").read_text())["losses"]) == 100


def test_a_killed_stage_resumes_to_the_same_bytes(slow):
    model = slow.folder / "data/models/mnist/0/mlp.safetensors"
    assert first_step(slow.run(TRAIN)) == 0
    unbroken = model.read_bytes()
    model.unlink()
    with in_mid_training(slow) as process:
        process.kill()
    assert not model.exists()
    assert first_step(slow.run(TRAIN)) > 0
    assert model.read_bytes() == unbroken
    assert not list((slow.folder / "data/resume").rglob("*.safetensors"))


@pytest.mark.parametrize("edit", ["params.yaml", "src/aeshield/classifiers/mlp.py"])
def test_an_edit_during_a_stage_fails_it_and_its_epochs_are_not_resumed(slow, edit):
    with in_mid_training(slow) as process:
        if edit == "params.yaml":
            slow.set("networks.mlp.train.lr", 0.002)
        else:
            (slow.folder / edit).write_text((slow.folder / edit).read_text().replace(".relu_()", ".tanh()"))
        output, _ = process.communicate()
    assert process.returncode
    assert f"{edit} changed while this stage ran" in output
    assert first_step(slow.run(TRAIN)) == 0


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
    scored = ["adaptive_model@digits-0-my_net", "adaptive_around@digits-0-my_net-cautious"]
    targets = " ".join([*scored, "defend_around@digits-0-my_net-median"])
    copy.repro(targets)
    rows = json.loads((copy.folder / "data/scores/digits/0/alone/my_net_cautious.json").read_text())["results"]
    assert rows[0]["correct_accepted"] > 0.8 * 360
    assert rows[0]["correct_rejected"] > 0
    assert {row["attack"] for row in rows} == {"none", "strong", "darken"}

    with (copy.folder / "own/my_attacks.py").open("a") as file:
        file.write("# an edit\n")
    assert copy.repro(targets)[0] == {"check", *scored}
    (copy.folder / "helper.py").touch()
    (copy.folder / "own/my_attacks.py").write_text("import helper\ndef darken(model, images, labels, budget): ...")
    assert "helper.py. Move it to own/" in copy.run("python -m stages.check", fails=True)
    table[:1000].to_csv(copy.folder / "digits.csv", index=False)
    assert set(json.loads(copy.run("dvc status --json prepare"))) == {"prepare@digits"}
