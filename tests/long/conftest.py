"""The real pipeline at its smallest, from a wheel in a new virtual environment."""

import os
import sys

import pytest
from ruamel.yaml import YAML

from aeshield.pipeline.params.trees import overlay, read_yaml
from tests.pipeline.project.projects import ROOT, Project, isolating_variables


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("long")


@pytest.fixture(autouse=True)
def _isolated(home, tmp_path, monkeypatch):
    for name, value in (isolating_variables(home) | {"TOY": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def source(home):
    """A git repository of this checkout as it stands, uncommitted edits included."""
    source = Project(home / "source")
    files = Project(ROOT).run("git", "ls-files", "--cached", "--others", "--exclude-standard", "-z").split("\0")
    for file in (file for file in files if (ROOT / file).is_file()):
        (source / file).parent.mkdir(parents=True, exist_ok=True)
        (source / file).write_bytes((ROOT / file).read_bytes())
    source.run("git", "init")
    source.commit()
    return source


@pytest.fixture(scope="session")
def programs(home, source):
    """The `bin` folder of an environment that has only the wheel and what it asks for."""
    shell, programs = Project(home, PYTHONPATH=""), home / "env/bin"
    shell.run(sys.executable, "-m", "venv", "env")
    shell.run(programs / "pip", "wheel", "--no-deps", source.folder)
    (wheel,) = home.glob("aeshield-*.whl")
    shell.run(programs / "pip", "install", "--no-compile", "--constraint", source / "constraints.txt", wheel)
    return programs


@pytest.fixture(scope="session")
def active(home, programs):
    """The variables of a user who has activated that environment."""
    return isolating_variables(home) | {"PATH": f"{programs}{os.pathsep}{os.defpath}", "PYTHONPATH": ""}


@pytest.fixture(scope="session")
def study(home, active, sample_folder, sample_checksums):
    """A new project after one plain `dvc repro`. No check changes its results."""
    Project(home, **active).run("aeshield", "init", "my-study", "--preset", "smoke")
    study = Project(home / "my-study", **active)
    source = {"from": [{"folder": str(sample_folder)}], "sha256": sample_checksums}
    params = overlay(read_yaml(study / "params.yaml"), read_yaml(ROOT / "tests/pipeline/tiny.yaml"))
    YAML().dump(overlay(params, {"sources": {"mnist": source}}), study / "params.yaml")
    study.run("dvc", "repro")
    study.commit()
    return study
