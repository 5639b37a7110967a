"""`aeshield init` from a real wheel."""

import json
import shutil
import zipfile
from importlib.metadata import version

import pytest
from hatchling.builders.wheel import WheelBuilder

from aeshield.pipeline.params.trees import read_yaml, under_preset
from aeshield.pipeline.project.layout import read_template
from tests.pipeline.project.projects import ROOT, Project


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (file,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(file) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.mark.parametrize("preset", ["smoke", "grid"])
def test_a_project_has_the_checkouts_pipeline_and_only_pins_the_package(wheel, tmp_path, preset):
    Project(tmp_path, PYTHONPATH=str(wheel)).run("aeshield", "init", "étude 1", "--preset", preset)
    study, expected = Project(tmp_path / "étude 1"), read_template()
    assert set(json.loads((study / ".aeshield/files.json").read_text())) == set(expected)
    assert [path for path, content in expected.items() if (study / path).read_bytes() != content] == ["params.yaml"]
    files = map(read_yaml, [ROOT / "params.yaml", ROOT / f"presets/{preset}.yaml"])
    assert read_yaml(study / "params.yaml") == under_preset(*files)
    assert (text := (study / "params.yaml").read_text()).startswith("# ")
    assert preset != "grid" or len(text.splitlines()) <= 45
    assert (study / "requirements.txt").read_text() == f"aeshield=={version('aeshield')}\n"
    assert not (study / "src").exists()
    assert not any(file.is_symlink() for file in study.folder.rglob("*"))
    assert not study.run("git", "status", "--short")
    assert "<script src" not in (study / ".dvc/tmp/page.html").read_text()


def test_an_upgrade_stops_the_run_until_init_and_keeps_the_users_edits(wheel, tmp_path):
    site = shutil.copytree(wheel, tmp_path / "site")
    Project(tmp_path, PYTHONPATH=str(site)).run("aeshield", "init", "study")
    study, package = Project(tmp_path / "study", PYTHONPATH=str(site)), Project(site / "aeshield")
    study.edit("params.yaml", "seeds: [0]", "seeds: [7]")
    study.edit("dvc.yaml", "stages:", "# mine\nstages:")
    study.edit("stages/__init__.py", "import sys", "import sys  # mine")
    study.edit("requirements.txt", "aeshield", "seaborn\naeshield[dask]")
    study.run("dvc", "repro", "survey")
    ticket = (study / "data/survey/mnist.json").read_text()

    (metadata,) = site.glob("aeshield-*.dist-info")
    Project(metadata).edit("METADATA", f"Version: {version('aeshield')}", "Version: 99.0")
    package.edit("datasets/load.py", "\ndef load_dataset", "\nNEWER = True\ndef load_dataset")
    package.edit("template/params.yaml", "seeds: [0]", "seeds: [1]")
    package.edit("template/dvc.yaml.in", "stages:", "# newer\nstages:")
    (package / "template/stages/curves.json").unlink()
    assert "run `aeshield init .`" in study.run("dvc", "repro", "survey", fails=True)
    output = study.run("aeshield", "init", ".")
    (kept,) = (file for file in (study / ".aeshield/kept").rglob("*") if file.is_file())
    assert "# mine" in kept.read_text()
    assert str(kept.relative_to(study.folder)) in output
    assert "# newer" in (study / "dvc.yaml").read_text()
    assert "# mine" in (study / "stages/__init__.py").read_text()
    assert not (study / "stages/curves.json").exists()
    assert [read_yaml(study / name)["seeds"] for name in ("params.yaml", "params.yaml.new")] == [[7], [1]]
    assert (study / "requirements.txt").read_text() == "seaborn\naeshield[dask]==99.0\n"
    study.run("dvc", "repro", "survey")
    assert (study / "data/survey/mnist.json").read_text() != ticket


def test_a_python_without_aeshield_is_named():
    assert "Activate the environment" in Project(ROOT, PYTHONPATH="").run(
        "python", "-S", "-m", "stages", "plan", fails=True
    )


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


@pytest.mark.parametrize("name", ["plots", "metrics", "data/plan", "data/shelf", "data/datasets"])
def test_a_folder_that_the_first_run_would_overwrite_is_in_the_way(tmp_path, name):
    (tmp_path / name).mkdir(parents=True)
    (tmp_path / name / "results.csv").write_text("mine")
    assert f"{name} is in the way" in Project(tmp_path).aeshield("init", ".", fails=True)
    assert [file.name for file in tmp_path.iterdir()] == [name.split("/")[0]]
