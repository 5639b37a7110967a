"""A project that commit 3f4570d made, with a section of parameters for each paper, is brought to today's form."""

import re
import tarfile

import pandas as pd
import pytest

from aeshield.pipeline.params.reading import check_params
from aeshield.pipeline.params.trees import overlay, parse_yaml, read_yaml
from aeshield.pipeline.plan import Plan
from aeshield.pipeline.project.comments import comments_of, dump
from aeshield.pipeline.project.first_form import rewrite_params
from aeshield.report.tables import CURVE
from tests.pipeline.project.projects import ROOT, Project

SAMPLES = ROOT / "tests/data/first_form"
MY_PARTS = {
    "  substitute:\n": '  # My own network\n  mine: {target: "nets:Mine", note: "a # b"} # from 2019\n  substitute:\n',
    "      n_layers: 4\n": "      n_layers: 7 # tuned\n",
    "    reject: {kind: reject, coverage: 0.95}": "    blur: {kind: blur, sigma: 3} # wide",
    "  rounds: 4": "  rounds: 9 # many",
    "clean_rejection_rate: null": "clean_rejection_rate: 0.03 # strict",
}


def unpacked(folder):
    with tarfile.open(SAMPLES / "project.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    (project := Project(folder)).run("git", "init")
    return project


def plans(tree):
    return [Plan(params, name, (1, 28, 28), lambda _: False) for name, params in check_params(tree).items()]


def curves(tree):
    """The L2 attack beside a certificate has rows, and is no study's curve."""
    rows = [curve for plan in plans(tree) for curve in plan.curves]
    rows += [
        p.settings["row"] | {"dataset": plan.curves[0]["dataset"]}
        for plan in plans(tree)
        for p in plan.pieces.values()
        if p.work == "informed:attack_whole"
    ]
    return {tuple(row[column] for column in CURVE) for row in rows}


@pytest.fixture(scope="module")
def rewritten(tmp_path_factory):
    project = unpacked(tmp_path_factory.mktemp("first"))
    project.aeshield("init", ".")
    return project


@pytest.mark.parametrize("preset", ["default", "paper", "robust", "seeds", "noise"])
def test_the_rewritten_parameters_and_presets_give_the_rows_that_they_gave(rewritten, preset):
    changes = {} if preset == "default" else read_yaml(rewritten / f"presets/{preset}.yaml")
    old = pd.read_csv(SAMPLES / "curves.csv.gz").query("preset == @preset")
    assert curves(overlay(read_yaml(rewritten / "params.yaml"), changes)) == {*old[CURVE].itertuples(index=False)}


def test_todays_default_does_the_work_of_the_first(rewritten):
    def work(file):
        pieces = [piece for plan in plans(read_yaml(file)) for piece in plan.pieces.values()]
        return sorted(dump({piece.work: _sorted(piece.settings)}, {}) for piece in pieces)

    assert work(ROOT / "params.yaml") == work(rewritten / "params.yaml")


def _sorted(tree):
    return {key: _sorted(tree[key]) for key in sorted(tree)} if isinstance(tree, dict) else tree


def test_an_old_project_stops_its_run_and_init_loses_nothing(tmp_path):
    project = unpacked(tmp_path)
    for old, new in MY_PARTS.items():
        project.edit("params.yaml", old, new)
    project.edit("src/aeshield/classifiers/mlp.py", "import", "import  ")
    mine = ["src/aeshield/mine.py", "data/models/mnist/0/mlp.safetensors", "plots/study1_mine.png", "own/nets.py"]
    for file in (*mine, "dvc.lock"):
        (project / file).parent.mkdir(parents=True, exist_ok=True)
        (project / file).write_text("schema: '2.0'\n")
    (project / "presets/mine.yaml").write_text("# Mine\nstudy1:\n  code_classifier: {hidden: [9]} # narrow\n")
    (project / "presets/broken.yaml").write_text("study1: null\n")
    edited = {
        file: (project / file).read_bytes()
        for file in ("params.yaml", "presets/mine.yaml", "src/aeshield/classifiers/mlp.py")
    }

    assert "Run `aeshield init .`" in project.run("dvc", "repro", fails=True)
    assert "Run `aeshield init .`" in project.aeshield("repro", fails=True)
    assert "presets/broken.yaml does not fit" in project.aeshield("init", ".")

    (kept,) = (project / ".aeshield/kept").iterdir()
    assert {file: (kept / f"{file}.orig").read_bytes() for file in edited} == edited
    assert all((project / file).exists() for file in mine)
    assert [file.name for file in (project / "src").rglob("*") if file.is_file()] == ["mine.py"]
    text, params = (project / "params.yaml").read_text(), read_yaml(project / "params.yaml")
    for line in (
        r"# My own network\n  mine: .*a # b.* # from 2019",
        "n_layers: 7 # tuned",
        "sigma: 3.* # wide",
        "rounds: 9 # many",
        "coverage: 0.97.* # strict",
    ):
        assert re.search(line, text), line
    assert {("qae_hidden", "blur"), ("vqc100", "blur"), ("mine", "none")} <= {curve[1:3] for curve in curves(params)}
    preset = (project / "presets/mine.yaml").read_text()
    assert re.search(r"(?s)^# Mine.*hidden: \[9\]} # narrow", preset)
    assert {entry["on_codes"]["hidden"][0] for entry in parse_yaml(preset, "")["defenses"].values()} == {9}
    project.run("dvc", "repro", "survey")
    assert "Files changed: 0" in project.aeshield("init", ".")


def test_parameters_that_cannot_be_rewritten_leave_the_project_as_it_was(tmp_path):
    project = unpacked(tmp_path)
    project.edit("params.yaml", "  retrain_gradient:", "  retrain_gardient:")
    project.commit()
    assert "nothing was changed. Mend it, and run again. It lacks 'retrain_gradient'" in project.aeshield(
        "init", ".", fails=True
    )
    assert not project.run("git", "status", "--short")


def test_a_file_from_a_windows_editor_is_rewritten_the_same(tmp_path):
    file = unpacked(tmp_path) / "params.yaml"
    clean = rewrite_params(read_yaml(file), file.read_text())
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    Project(tmp_path).aeshield("init", ".")
    assert file.read_bytes() == clean


@pytest.mark.parametrize("file", [ROOT / "params.yaml", *sorted(ROOT.glob("presets/*.yaml"))], ids=lambda f: f.stem)
def test_a_tree_and_its_comments_survive_being_written(file):
    tree, comments = read_yaml(file), comments_of(file.read_text())
    written = dump(tree, comments)
    assert (parse_yaml(written, file), comments_of(written.decode())) == (tree, comments)
