"""`aeshield init` from a real wheel. Where stages must run, its pipeline is swapped for one that costs nothing."""

import json
import shutil
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from aeshield.cli.project.template import read_template
from aeshield.params import overlay, read_yaml
from tests.project.projects import BIN, ROOT, Project

TOY_PIPELINE = """\
stages:
  answer:
    cmd: python -m stages.answer
    deps: [stages/answer.py, src/aeshield/answer.py]
    params: [seeds]
    outs: [data/answer]
"""
TOY_STAGE = """\
from pathlib import Path
from aeshield.answer import ANSWER
Path("data").mkdir(exist_ok=True)
Path("data/answer").write_text(ANSWER)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (file,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(file) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def first(wheel, tmp_path_factory):
    """A project that has run, with the environment that it came from."""
    home = tmp_path_factory.mktemp("first")
    site = shutil.copytree(wheel, home / "site")
    (site / "aeshield/answer.py").write_text("ANSWER = 'old'")
    (site / "aeshield/template/stages/answer.py").write_text(TOY_STAGE)
    (site / "aeshield/template/dvc.yaml.in").write_text(TOY_PIPELINE)
    Project(home, PYTHONPATH=str(site)).run("aeshield", "init", "étude 1")
    study = Project(home / "étude 1", PYTHONPATH=str(site))
    assert not study.run("git", "status", "--short")
    assert study.stale() == {"answer"}
    study.run("dvc", "repro")
    study.commit()
    return study


@pytest.fixture
def study(first, tmp_path):
    """A copy of that project, and of its environment."""
    site = shutil.copytree(first.env["PYTHONPATH"], tmp_path / "site")
    study = Project(shutil.copytree(first.folder, tmp_path / "study", symlinks=True), PYTHONPATH=str(site))
    (study / ".aeshield/site").unlink()
    (study / ".aeshield/site").symlink_to(site)
    study.package = Project(site / "aeshield")
    return study


def test_the_wheel_has_the_checkouts_files(wheel, tmp_path):
    Project(tmp_path, PYTHONPATH=str(wheel)).run("aeshield", "init", "study", "--preset", "smoke")
    study = Project(tmp_path / "study")
    assert (study / ".aeshield/site").resolve() == wheel
    expected = read_template()
    assert set(json.loads((study / ".aeshield/files.json").read_text())) == set(expected)
    assert [path for path, content in expected.items() if (study / path).read_bytes() != content] == ["params.yaml"]
    assert read_yaml(study / "params.yaml") == overlay(
        *map(read_yaml, [ROOT / "params.yaml", ROOT / "presets/smoke.yaml"])
    )
    assert (study / "params.yaml").read_text().startswith("# ")
    assert "src/aeshield/__init__.pyi" in expected
    assert any(path.startswith("src/aeshield/report/templates/") for path in expected)
    assert "<script src" not in (study / ".dvc/tmp/page.html").read_text()


def test_an_upgrade_makes_old_results_stale_and_keeps_the_users_edits(study):
    assert not study.stale()
    study.edit("params.yaml", "seeds: [0]", "seeds: [7]")
    study.edit("src/aeshield/answer.py", "old", "mine")
    study.edit("stages/answer.py", "from pathlib", "# mine\nfrom pathlib")
    study.run("dvc", "repro")
    assert (study / "data/answer").read_text() == "mine"

    study.package.edit("answer.py", "old", "newer")
    study.package.edit("template/params.yaml", "seeds: [0]", "seeds: [1]")
    (study.package / "template/stages/report.py").unlink()
    assert study.stale() == {".aeshield/dvc.yaml:upgrade"}
    output = study.run("dvc", "repro")
    assert (study / "data/answer").read_text() == "newer"
    (kept,) = (file for file in (study / ".aeshield/kept").rglob("*") if file.is_file())
    assert "mine" in kept.read_text()
    assert str(kept.relative_to(study.folder)) in output
    assert "# mine" in (study / "stages/answer.py").read_text()
    assert not (study / "stages/report.py").exists()
    assert [read_yaml(study / name)["seeds"] for name in ("params.yaml", "params.yaml.new")] == [[7], [1]]
    assert not study.stale()


@pytest.mark.long
def test_a_new_graph_is_never_run_as_the_old(study):
    study.package.edit("template/dvc.yaml.in", "stages.answer", "stages.answer && printf ! >> data/answer")
    assert "Run `dvc repro` again" in study.run("dvc", "repro", fails=True)
    study.run("dvc", "repro")
    assert (study / "data/answer").read_text() == "old!"


@pytest.mark.long
def test_another_environment_is_noticed(study, tmp_path):
    old = study.env["PYTHONPATH"]
    study.env["PYTHONPATH"] = str(shutil.copytree(old, tmp_path / "other"))
    (tmp_path / "other/aeshield/answer.py").write_text("ANSWER = 'newer'")
    assert "another environment" in study.run("python", "-m", "stages.answer", fails=True)
    assert ".aeshield/dvc.yaml:locate" in study.stale()

    (study / ".aeshield/site").symlink_to(old)
    shutil.rmtree(old)
    assert ".aeshield/dvc.yaml:locate" in study.stale()
    study.run("aeshield", "repro")
    assert (study / "data/answer").read_text() == "newer"
    assert not study.stale()


def test_stages_find_the_projects_python_when_another_is_on_the_path(study):
    # `-S` hides the installed packages, and a wrapper in place of the project's Python brings them back.
    wrapper, site = study / "python", study.env["PYTHONPATH"]
    wrapper.write_text(f'#!/bin/sh\nshift\nPYTHONPATH="{site}" exec "{BIN / "python"}" "$@"\n')
    wrapper.chmod(0o755)
    (study / ".aeshield/python").write_text(str(wrapper))
    (study / "data/answer").unlink()
    Project(study.folder).run("python", "-S", "-m", "stages.answer")
    assert (study / "data/answer").read_text() == "old"
    (study / ".aeshield/python").unlink()
    assert "Activate the environment" in Project(study.folder).run("python", "-S", "-m", "stages.answer", fails=True)


@pytest.mark.long
def test_a_folders_files_stay(tmp_path):
    folder = Project(tmp_path)
    (folder / ".gitignore").write_text("*.log")
    (folder / "notes.txt").write_text("private")
    (folder / "params.yaml").write_text("mine")
    assert "params.yaml is in the way" in folder.aeshield("init", ".", fails=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == [".gitignore", "notes.txt", "params.yaml"]
    (folder / "params.yaml").unlink()
    folder.aeshield("init", ".")
    assert (folder / ".gitignore").read_text().startswith("*.log\n/")
    assert folder.run("git", "status", "--short") == "?? notes.txt\n"
    assert "Files changed: 0" in folder.aeshield("init", ".")
    assert "would replace" in folder.aeshield("init", ".", "--preset", "smoke", fails=True)
    assert "own repository" in folder.aeshield("init", ROOT, fails=True)


@pytest.mark.parametrize("name", ["plots", "metrics"])
def test_a_folder_that_the_first_run_would_overwrite_is_in_the_way(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "results.csv").write_text("mine")
    assert f"{name} is in the way" in Project(tmp_path).aeshield("init", ".", fails=True)
    assert [file.name for file in tmp_path.iterdir()] == [name]
