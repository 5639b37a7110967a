"""The oldest version of each dependency that `pyproject.toml` allows really works."""

import os
import re
import sys
import tomllib

import pytest

from tests.pipeline.project.projects import Project, isolating_variables

pytestmark = pytest.mark.long


def test_the_tests_pass_at_the_lower_bounds(source, tmp_path):
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = [*project["dependencies"], *extras["dask"], *extras["qiskit"]]
    oldest = [re.sub(r">=([\d.]+).*", r"==\1", requirement) for requirement in wanted]
    assert all("==" in pin for pin in oldest)
    (tmp_path / "oldest.txt").write_text("\n".join(oldest))

    shell, programs = Project(tmp_path, PYTHONPATH=""), tmp_path / "env/bin"
    shell.run("git", "clone", source.folder, "checkout")
    shell.run(sys.executable, "-m", "venv", "env")
    shell.run(programs / "pip", "install", "--no-compile", "-c", "oldest.txt", "-e", "checkout[dev]")
    variables = isolating_variables(tmp_path) | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
    }
    Project(tmp_path / "checkout", **variables).run("pytest", "-q", "-n", "2", "--dist", "loadfile")
