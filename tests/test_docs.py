"""The manual's code runs as it stands, on the sample of MNIST."""

import re

import pytest
from ruamel.yaml import YAML

import aeshield
from tests.pipeline.project.projects import ROOT, Project, isolating_variables

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if "```python" in page.read_text()]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("sample_as_mnist")
def test_a_pages_python_runs(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.long
def test_the_study_tutorial_runs_from_init_to_the_table(tmp_path, sample_folder, sample_checksums):
    page = ROOT / "docs/tutorials/study.md"
    (start, *steps), params = blocks(page, "sh"), YAML().load(blocks(page, "yaml")[0])
    params["sources"]["mnist"].update({"from": [{"folder": str(sample_folder)}], "sha256": sample_checksums})
    params.update(min_steps=50, threads=1)
    someone = {f"GIT_{role}_{key}": "test@example.org" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    Project(tmp_path, **isolating_variables(tmp_path)).run("sh", "-ec", start)
    project = Project(tmp_path / "my-study", **isolating_variables(tmp_path), **someone)
    YAML().dump(params, project / "params.yaml")
    shown, moved, _ = (project.run("sh", "-ec", step) for step in steps)
    assert '"proved":' in shown
    assert "Running stage 'train" not in moved
    assert re.search(r"digits\.\w+\.blur\.", moved)
    assert ".none." not in moved
    assert "circuit & blur" in (project / "report/tables/study_mine.tex").read_text()


def test_the_reference_has_every_public_name():
    assert set(re.findall(r"::: aeshield\.(\w+)\n", (ROOT / "docs/api.md").read_text())) == set(aeshield.__all__)


def test_the_citation_is_of_this_version():
    assert YAML().load(ROOT / "CITATION.cff")["version"] == aeshield.__version__
