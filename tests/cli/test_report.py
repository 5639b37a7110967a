import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch
from markdown_it import MarkdownIt

import aeshield
from aeshield.cli import main
from aeshield.cli.provenance import trace
from aeshield.core.intervals import wilson_interval
from aeshield.report import exports
from aeshield.report.evaluations import read_evaluation
from aeshield.report.figures import draw_examples
from aeshield.report.tables import COUNTS, KEY
from aeshield.report.text import anonymous
from tests.cli.browser import CHROMIUM, offline_tab

REPO = Path(__file__).parents[2]
NAMES = [
    "<img src=x onerror=\"document.title='broken'\"></td>",
    r"_$\frac{$ 100% & a|b #1 ~^",
    "=1+1",
    "'@quoted",
    "[link](x) *bold* `code` _em_ a--b {{ 7*7 }}",
    "NA",
    "010",
    "猫",
]
PIPELINE = """
stages:
  score:
    foreach: ${seeds}
    do:
      cmd: mkdir -p data/scores && cp code/model.py data/scores/${item}
      deps: [code]
      params: [training]
      outs: ["data/scores/${item}"]
  report:
    cmd: cp -r ready/metrics ready/plots .
    deps: [data/scores]
    params: [report, seeds]
    outs: [metrics: {cache: false}, plots: {cache: false}]
"""
GAME = """dataset,seed,classifier,eps,defender,attacker,right,right_clean,total,defender_share,attacker_share,value
mnist,0,mlp,0.1,0,0,90,95,100,1,0,10
mnist,0,mlp,0.1,0,1,10,95,100,1,1,10
"""
NOISE = f"""dataset,seed,classifier,defense,setting,level,norm,eps,{",".join(COUNTS)}
mnist,0,NA,none,ideal,,linf,0,9,0,1,0
mnist,0,NA,none,shots,100,linf,0,8,0,2,0
"""
PARAMS = """
seeds: [0, 1]
training: {lr: 1e-3, path: /home/alice/my data/pets, mirrors: ["https://token@example.org/a"]}
report: {eps: 0.1, study1_attack: fgsm, study2_attack: fgsm, defenses: [none]}
"""


def command(folder, *words):
    return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def dvc(folder, *words):
    return command(folder, sys.executable, "-m", "dvc", *words)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A committed DVC run. Its metrics are the repo's of MNIST's MLP, and a stand-alone model for each odd name."""
    folder = tmp_path_factory.mktemp("project")
    for part in ("code", "ready/metrics", "ready/plots"):
        (folder / part).mkdir(parents=True)
    for path in REPO.glob("metrics/*.csv"):
        (folder / "ready/metrics" / path.name).write_text(path.read_text().partition("\n")[0] + "\n")
    (folder / "ready/metrics/curves.csv").unlink(missing_ok=True)  # as in a project of the first form
    results = pd.read_csv(REPO / "metrics/results.csv").query("dataset == 'mnist' and classifier == 'mlp'")
    results = results.query("defense in ['none', 'dae_hidden'] and attack in ['fgsm', 'strong'] and seed == 0")
    own = [
        ["mnist", 0, name, "none", "adaptive", name, "strong", "linf", eps, right, 0, 100 - right, 0]
        for rank, name in enumerate(NAMES)
        for eps, right in [(0, 99), (0.1, 90 - 10 * rank)]
    ]
    pd.concat([results, pd.DataFrame(own, columns=KEY + COUNTS)]).to_csv(
        folder / "ready/metrics/results.csv", index=False
    )
    warning = [*own[1][: len(KEY)], "Masked <b>gradients</b> in /home/alice/net.py"]
    pd.DataFrame([warning], columns=[*KEY, "warning"]).to_csv(folder / "ready/metrics/warnings.csv", index=False)
    (folder / "ready/metrics/game.csv").write_text(GAME)
    (folder / "ready/metrics/noise.csv").write_text(NOISE)
    shutil.copy(REPO / "plots/examples_mlp.png", folder / "ready/plots")
    texts = {
        "dvc.yaml": PIPELINE,
        "params.yaml": PARAMS,
        "code/model.py": "",
        "ready/metrics/versions.json": '{"torch": "9.8.7"}',
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    command(folder, "git", "init")
    command(folder, "git", "remote", "add", "origin", "https://example.org/alice/secret.git")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_NO_ANALYTICS", "1")
        dvc(folder, "init")
        dvc(folder, "config", "core.check_update", "false")
        dvc(folder, "repro")
    command(folder, "git", "add", ".")
    command(folder, "git", "-c", "user.name=alice", "-c", "user.email=alice@example.org", "commit", "-m", "Run")
    return folder


@pytest.fixture
def clone(project, tmp_path):
    command(tmp_path, "git", "clone", project, "clone")
    return tmp_path / "clone"


@pytest.fixture(scope="module")
def project_report(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    assert main(["report", str(project), "--out", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def files_report(brightness, cautious, greys, tmp_path_factory):
    """Two evaluations, of which the first has odd names for its model and a class."""
    folder = tmp_path_factory.mktemp("files")
    data = shutil.copytree(greys, folder / "data")
    (data / "dark").rename(data / "<i>$dark$")
    runs = [
        [brightness, data, "--classes", "light,<i>$dark$", "--name", NAMES[0], "--out", folder / "a.json"],
        [cautious, data, "--classes", "light,<i>$dark$", "--name", NAMES[2], "--out", folder / "b.csv"],
    ]
    for run in runs:
        assert main(["evaluate", "--attack", "fgsm", "--eps", "0.1,0.2", *map(str, run)]) == 0
    assert main(["report", str(folder / "a.json"), str(folder / "b.csv"), "--out", str(folder)]) == 0
    return folder


def test_standings_agree_with_the_pipelines_headline(project_report):
    standings = pd.read_csv(project_report / "tables/standings.csv", keep_default_na=False).set_index("system")
    headline = pd.read_csv(REPO / "metrics/headline.csv").query("dataset == 'mnist' and defense == 'dae_hidden'")
    columns = {
        "none": "no attack",
        "blind": "does not know the defense (fgsm)",
        "informed": "knows the defense (strong)",
    }
    assert len(headline) == 3
    for row in headline.itertuples():
        figures = re.findall(r"[\d.]+", standings.loc["mlp + dae_hidden", columns[row.attacker]])
        assert list(map(float, figures)) == pytest.approx([row.accuracy, row.low, row.high], abs=0.051)
    assert standings.loc["010", "no attack"].startswith("99.0")
    assert standings.loc["NA", columns["informed"]].startswith("40.0")


def test_every_table_and_figure_is_exported(project_report):
    tables = {path.name for path in project_report.glob("tables/*")}
    assert {
        f"{name}.{kind}" for name in ("standings", "results", "warnings") for kind in ("csv", "md", "tex")
    } <= tables
    figures = {path.stem: path.read_bytes()[:4] for path in project_report.glob("figures/*")}
    assert {"headline", "results_informed", "game", "noise", "examples_mlp"} <= figures.keys()
    assert set(figures.values()) == {b"%PDF"}


def test_the_report_gives_its_origin_and_nothing_of_the_machine(project, project_report):
    page = (project_report / "report.html").read_text()
    assert all(
        fact in page for fact in (command(project, "git", "rev-parse", "HEAD"), "torch 9.8.7", "0.001", "…/pets")
    )
    text = re.sub(r"base64,[\w+/=]+", "", page) + "".join(path.read_text() for path in project_report.glob("tables/*"))
    assert not any(secret in text for secret in ("alice", "example.org", str(project.parent), "About the origin"))


def test_a_fresh_clone_is_in_step_until_it_is_edited(clone):
    (clone / "code/__pycache__").mkdir()
    (clone / "code/__pycache__/model.pyc").touch()
    assert trace(clone).doubts == []
    (clone / "params.yaml").write_text(PARAMS.replace("1e-3", "0.5, epochs: 3"))
    (clone / "code/model.py").write_text("# edited")
    (clone / "metrics/versions.json").write_text("{}")
    origin = trace(clone)
    assert origin.parameters["training.lr"] == 0.001
    named = [doubt.rpartition(": ")[2] for doubt in origin.doubts]
    assert named == ["training.epochs, training.lr.", "code.", "metrics."]
    assert "uncommitted" in origin.facts["commit"]
    assert origin.facts["metrics"] == "not committed"


def test_a_stage_that_the_pipeline_has_lost_is_no_change(clone):
    lock = (clone / "dvc.lock").read_text()
    lost = "  score@7:\n    cmd: old\n    params:\n      params.yaml:\n        training:\n          lr: 7\n"
    (clone / "dvc.lock").write_text(lock + lost)
    origin = trace(clone)
    assert (origin.doubts, origin.parameters["training.lr"]) == ([], 0.001)


def test_without_a_lock_the_parameters_are_doubted(clone):
    (clone / "dvc.lock").unlink()
    assert "no dvc.lock" in trace(clone).doubts[0]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"C:\Users\Al Ice\set.csv", "…/set.csv"),
        ("../../alice/pets/", "…/pets"),
        ("see '/home/alice/a.py' or git@host:alice/x.git", "see '…/a.py' or (address left out)"),
        ("data/pets at 8/255, right / all", "data/pets at 8/255, right / all"),
    ],
)
def test_paths_lose_their_folders(text, shown):
    assert anonymous(text) == shown


def test_evaluations_make_a_report(files_report):
    rows = list(csv.DictReader((files_report / "tables/standings.csv").read_text().splitlines()))
    assert [(row["system"], row["eps"], row["knows the defense (fgsm)"][:4]) for row in rows] == [
        (NAMES[0], "0.1", "75.0"),
        ("'=1+1", "0.1", "50.0"),
    ]
    assert read_evaluation(files_report / "b.csv").results[0].classifier == "=1+1"


def test_report_refuses_what_it_could_only_misreport(shell, files_report):
    evaluation = json.loads((files_report / "a.json").read_text())
    evaluation["results"][1]["correct_accepted"] += 1
    Path("a.json").write_text(json.dumps(evaluation))
    assert "two different results" in shell("report", files_report / "a.json", "a.json").err
    assert "0.1, 0.2" in shell("report", "a.json", "--eps", "0.3").err
    evaluation["examples"][0]["png"] = '" onerror="x'
    Path("a.json").write_text(json.dumps(evaluation))
    assert "examples.0.png" in shell("report", "a.json").err
    assert not Path("report").exists()


def test_names_stay_text_in_markdown_latex_and_spreadsheets():
    table = pd.DataFrame({"name": NAMES, "x": -1.5})
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(exports.to_markdown(table))
    cells = [row[0] for row in ElementTree.fromstring(rendered).find("tbody")]
    assert [(cell.text, len(cell)) for cell in cells] == [(name, 0) for name in NAMES]
    latex = exports.to_latex(table)
    assert (
        r"\_\$\textbackslash{}frac\{\$ 100\% \& a\textbar{}b \#1 \textasciitilde{}\textasciicircum{} & -1.5 \\" in latex
    )
    assert "\n{[}link{]}(x) {*}bold{*}" in latex
    assert exports.to_csv(table).splitlines()[3:5] == ["'=1+1,-1.5", "''@quoted,-1.5"]


def test_plot_curves_draws_intervals_and_shows_inline(brightness, tmp_path):
    images = torch.tensor([0.55, 0.65, 0.75, 0.85]).view(4, 1, 1, 1).expand(4, 1, 4, 6)
    labels = torch.zeros(4, dtype=torch.long)
    outcomes = aeshield.evaluate(aeshield.load(brightness), images, labels, [0.2, 0, 0.1], attack=aeshield.FGSM())
    (axes,) = aeshield.plot_curves(outcomes).axes
    assert axes.lines[0].get_xydata().tolist() == [[0, 100], [0.1, 75], [0.2, 50]]
    assert axes.collections[0].get_paths()[0].vertices[:, 1].min() == pytest.approx(100 * wilson_interval(2, 4)[0])
    figure = aeshield.plot_curves(dict.fromkeys(NAMES[:-1], outcomes))
    assert figure._repr_png_().startswith(b"\x89PNG")
    svg = ElementTree.fromstring(exports.write_figure("curves", figure, tmp_path)[1])
    assert set(NAMES[:-1]) <= {text.text for text in svg.findall(".//{*}text")}
    with pytest.raises(TypeError, match="list of outcomes"):
        aeshield.plot_curves({"one": outcomes[0]})


@pytest.mark.skipif(not (CHROMIUM and shutil.which("sh")), reason="needs Chromium")
def test_pages_stand_alone_in_an_offline_browser(project_report, files_report, tmp_path):
    expected = {project_report: [*NAMES, "Masked <b>gradients</b>", "90.0%"], files_report: [NAMES[0], "<i>$dark$"]}
    with offline_tab(tmp_path / "profile") as tab:
        for number, (folder, texts) in enumerate(expected.items()):
            page = Path(shutil.copy(folder / "report.html", tmp_path / f"{number}.html"))
            requested = tab.open(page, width=420)
            assert [address for address in requested if not address.startswith("data:")] == [page.resolve().as_uri()]
            shown = tab.ask("document.body.innerText")
            assert [text for text in texts if text not in shown] == []
            assert tab.ask("[document.title, document.scripts.length]") == ["How each defense holds", 0]
            widths = tab.ask("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) > 2
            assert all(widths)
            assert tab.ask("document.documentElement.scrollWidth <= innerWidth")
            assert tab.ask("[...document.links].every(link => document.getElementById(link.hash.slice(1)))")


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_examples_may_be_oblong_and_in_colour(channels):
    images = torch.rand(2, 3, 5, *channels)
    examples = pd.DataFrame(
        dict(dataset="d", label=["a", "b"], view=["clean", "perturbation"], images=[images.tolist()] * 2)
    )
    drawn = draw_examples(examples, "title").axes[0].images[0].get_array()
    expected = torch.hstack(list(images.mean(3) if channels == (4,) else images))
    torch.testing.assert_close(torch.tensor(drawn.data).float(), expected)


def test_a_new_report_clears_the_last_ones_files_and_no_others(shell, project_report, files_report):
    shutil.copytree(project_report, "out")
    Path("out/tables/mine.csv").write_text("mine")
    for folder in ("out", "fresh"):
        assert shell("report", files_report / "a.json", "--out", folder).status == 0
    reused, fresh = ({file.relative_to(top) for file in Path(top).rglob("*")} for top in ("out", "fresh"))
    assert reused == fresh | {Path("tables/mine.csv")}
