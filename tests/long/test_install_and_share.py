import json
import re

import pytest

from tests.pipeline.project.projects import Project

pytestmark = pytest.mark.long

COLUMNS = "Experiment|.*qae_plus.blind$|defenses.qae_plus.delta"


def ran(output):
    return set(re.findall(r"Running stage '(.*)'", output)) - {"survey", "plan"}


@pytest.fixture(scope="module")
def clone(study, active, home):
    """A colleague's clone, with Windows' line endings switched on, after `dvc push` and `dvc pull`."""
    study.run("dvc", "remote", "add", "--default", "shelf", home / "shelf")
    study.commit()
    study.run("dvc", "push")
    study.run("git", "clone", "--config", "core.autocrlf=true", ".", home / "clône 2")
    clone = Project(home / "clône 2", **active)
    clone.run("dvc", "pull")
    return clone


def test_a_new_project_is_clean_after_its_run_and_plots_offline(study):
    assert not study.stale()
    study.run("dvc", "plots", "show")
    assert "<script src" not in (study / "dvc_plots/index.html").read_text()
    assert not study.run("git", "status", "--short")
    assert "pip install distributed" in study.run("aeshield", "repro", fails=True)


def test_a_colleague_gets_every_model_with_no_training(study, clone):
    models = [file.relative_to(study.folder) for file in (study / "data/models").rglob("*.safetensors")]
    assert len(models) > 10
    assert all((clone / model).read_bytes() == (study / model).read_bytes() for model in models)
    assert not ran(clone.run("dvc", "repro"))
    assert not clone.stale()
    assert not clone.run("git", "diff")


def test_experiments_run_apart_and_compare(clone, home):
    # DVC writes the cache's path into each copy's settings as ASCII; see docs/pipeline.md.
    (home / "cache").symlink_to(clone / ".dvc/cache")
    clone.run("dvc", "cache", "dir", "--local", home / "cache")
    before = (clone / "metrics/summary.json").read_bytes()
    clone.run("dvc", "exp", "run", "--temp", "--name", "temp", "--set-param", "defenses.qae_plus.delta=-0.2")
    clone.run("dvc", "exp", "run", "--queue", "--name", "queued", "--set-param", "report.eps=0.3")
    clone.run("dvc", "exp", "run", "--run-all")
    assert (clone / "metrics/summary.json").read_bytes() == before
    for name in ("temp", "queued"):
        assert json.loads(clone.run("dvc", "metrics", "diff", "main", name, "--json"))["metrics/summary.json"]
    table = clone.run("dvc", "exp", "show", "--drop", ".*", "--keep", COLUMNS, "--md")
    header, _, *rows = table.strip().splitlines()
    assert len(rows) == 4
    assert "defenses.qae_plus.delta" in header
    assert max(map(len, rows)) < 160


def test_an_upgrade_from_a_git_url_reruns_what_it_changed(clone, source, home):
    clone.run("dvc", "repro")
    with (source / "src/aeshield/report/figures.py").open("a") as module:
        module.write("LATER = True\n")
    source.commit()
    clone.run("pip", "install", "--no-deps", "--force-reinstall", f"git+{source.folder.as_uri()}")
    try:
        assert ran(clone.run("dvc", "repro")) == {"report"}
        assert not clone.stale()
    finally:
        clone.run("pip", "install", "--no-deps", "--force-reinstall", *home.glob("aeshield-*.whl"))
