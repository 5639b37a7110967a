import json
import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

import aeshield
from aeshield.attacks import KINDS
from aeshield.cli import terminal
from aeshield.intake.own import Own

OWN_CODE = """
import torch
print("imported")

def function(images):
    print("called")
    lead = images.flatten(1).mean(1) - 0.5
    return torch.stack([-lead, lead], 1)

class Net(torch.nn.Module):
    def __init__(self, width=1):
        super().__init__()
        self.layer = torch.nn.Linear(width, 2)

    def forward(self, images):
        return self.layer(images.flatten(1))

def factory():
    return function

def darken(model, images, labels, budget):
    return (images - budget.eps).clamp(0, 1)

def broken():
    raise KeyError("first\\nsecond")
"""
# The pictures lie 0.05, 0.07, 0.13, 0.15, 0.21, 0.23, 0.40 and 0.42 from ½.
EPS, SURVIVORS = "0.1,0.2,0.3", [8, 6, 4, 2]


def survivors(answer):
    return [row["correct_accepted"] for row in answer.json["results"]]


@pytest.fixture
def own_code(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CODE)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "aeshield", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "matplotlib", "pydantic", "dvc", "rich", "jinja2"}
    assert all(name in done.stdout for name in ("evaluate", "predict", "certify", "report", "repro"))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_progress_on_a_terminal_only(capsys, monkeypatch, is_terminal):
    monkeypatch.setitem(terminal._BAR, "delay", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with terminal.clock("certifying"):
        time.sleep(0.05)
    list(terminal.progress([1, 2], unit="figure"))
    out, err = capsys.readouterr()
    assert (out, "certifying [00:00]" in err, "0/2" in err) == ("", is_terminal, is_terminal)


def test_help_names_every_attack(shell):
    assert all(kind in shell("evaluate", "--help").out for kind in KINDS)


@pytest.mark.parametrize("attack", [[], ["--attack", "pgd", "--attack-option", "steps=20"]])
def test_evaluate_finds_the_closed_form(shell, brightness, greys, attack):
    assert survivors(shell("evaluate", brightness, greys, "--eps", EPS, "--json", *attack)) == SURVIVORS


def test_evaluate_takes_a_norm_fractions_and_a_number_of_images(shell, brightness, greys):
    l2 = ["--attack", "fgsm", "--norm", "l2", "--eps", f"{2 * math.sqrt(24)}/10"]
    assert survivors(shell("evaluate", brightness, greys, *l2, "--json")) == [8, 4]
    assert survivors(shell("evaluate", brightness, greys, "--eps", "0", "-n", "3", "--json")) == [3]


def test_evaluate_writes_what_it_prints(shell, cautious, greys):
    arguments = ["evaluate", cautious, greys, "--attack", "fgsm", "--eps", "0.2"]
    printed = shell(*arguments, "--json", "--out", "new/a.json").json
    table = shell(*arguments, "--out", "a.csv").out.splitlines()
    assert json.loads(Path("new/a.json").read_text())["results"] == printed["results"]
    counts = ["correct_accepted", "correct_rejected", "wrong_accepted", "wrong_rejected"]
    assert pd.read_csv("a.csv")[counts].to_numpy().tolist() == [[6, 2, 0, 0], [2, 2, 2, 2]]
    assert table[2].split() == ["0.2", "25.0%", "7.1", "to", "59.1%", "2", "2", "2", "2"]
    assert str(greys.parent) not in Path("new/a.json").read_text()


def test_test_fraction_gives_the_test_set_of_load_dataset(shell, brightness, greys):
    arguments = ["evaluate", brightness, greys, "--eps", "0", "--json"]
    assert "counts as test data" in shell(*arguments).err
    answer = shell(*arguments, "--test-fraction", "0.5")
    assert (survivors(answer), answer.err) == ([4], "")


@pytest.mark.parametrize("target", ["mine:function", "mine.py:function", "mine:factory"])
def test_own_model_and_a_clean_stdout(shell, own_code, greys, target):
    answer = shell("evaluate", target, greys, "--eps", EPS, "--attack", "fgsm", "--json")
    assert survivors(answer) == SURVIVORS
    assert "imported" in answer.err


def test_own_class_with_weights_and_class_names(shell, own_code, brightness, greys):
    weight, bias = aeshield.load(brightness).parameters()
    safetensors.torch.save_file({"layer.weight": weight.contiguous(), "layer.bias": bias}, "w.safetensors")
    model = ["mine:Net", "--model-option", "width=24", "--classes", "light,dark"]
    weights = ["--weights", "w.safetensors"]
    assert (
        survivors(shell("evaluate", *model, *weights, greys, "--eps", EPS, "--attack", "fgsm", "--json")) == SURVIVORS
    )
    assert (
        shell("predict", *model, *weights, "--shape", "1,4,6", greys / "dark/020.png", "--json").json[0]["label"]
        == "dark"
    )
    assert "no --weights" in shell("evaluate", *model, greys, "--eps", "0").err


def test_own_attack_and_another_source(shell, own_code, brightness, greys):
    arguments = ["evaluate", brightness, greys, "--eps", "0.3", "--json"]
    assert survivors(shell(*arguments, "--attack", "mine:darken")) == [8, 5]
    # `function` has its classes the other way round, so its examples only help.
    answer = shell(*arguments, "--attack", "fgsm", "--source", "mine:function")
    assert survivors(answer) == [8, 8]
    assert answer.json["results"][1]["threat"] == "black_box"


def test_a_file_is_never_taken_for_another_of_its_name(shell, own_code, greys):
    Path("other").mkdir()
    Path("other/mine.py").write_text(OWN_CODE.replace("[-lead, lead]", "[lead, -lead]"))
    answer = shell("evaluate", "mine.py:function", greys, "--attack", "fgsm", "--source", "other/mine.py:function")
    assert (answer.status, answer.out) == (1, "")
    assert "Rename other/mine.py" in answer.err


def test_a_saved_model_never_imports_the_code_that_it_names(shell, own_code, greys):
    aeshield.save(Own("mine:Net", image_shape=(1, 4, 6), options={"width": 24}), "own.safetensors")
    del sys.modules["mine"]
    refused = shell("predict", "own.safetensors", greys)
    assert (refused.status, "--own" in refused.err, "mine" in sys.modules) == (1, True, False)
    assert len(shell("predict", "own.safetensors", greys, "--own", "mine:Net", "--json").json) == 8


def test_predict_names_accepts_and_rejects(shell, cautious, greys):
    Image.new("RGB", (30, 20), (230, 230, 230)).save("large.png")
    files = [greys / "dark/020.png", greys / "dark/110.png", "large.png"]
    answers = shell("predict", cautious, *files, "--json").json
    assert [(a["label"], a["accepted"]) for a in answers] == [("dark", True), ("dark", False), ("light", True)]
    assert answers[2]["confidence"] == pytest.approx(1 / (1 + math.exp(1 - 2 * 230 / 255)), abs=1e-5)
    assert [line.split()[-1] for line in shell("predict", cautious, *files).out.splitlines()[1:]] == [
        "accepted",
        "rejected",
        "accepted",
    ]


def test_a_saved_model_scales_and_orders_features_as_its_data_was(shell):
    Path("train.csv").write_text("a,b,label\n" + "10,150,low\n40,150,high\n" * 5)
    data = aeshield.load_dataset("train.csv", bounds=([0, 100], [50, 200]))
    model = aeshield.MLP(image_shape=data.train.image_shape, n_classes=2, hidden=[])
    weight, bias = model.parameters()
    weight.data, bias.data = torch.tensor([[1.0, 0], [0, 0]]), torch.tensor([0, 0.5])
    aeshield.save(model, "m.safetensors", classes=data.classes, preprocessing=data.preprocessing)
    Path("new.csv").write_text("b,a\n200,24\n100,26\n")
    assert [a["label"] for a in shell("predict", "m.safetensors", "new.csv", "--json").json] == ["low", "high"]


def test_names_cannot_command_a_terminal(shell, brightness, greys):
    name = "\x1b[2J[bold]x[/]\n\u202e"
    aeshield.save(aeshield.load(brightness), "m.safetensors", classes=[name, "b"])
    assert r"\x1b[2J[bold]x[/]\n\u202e" in shell("predict", "m.safetensors", greys / "light/230.png").out
    assert shell("predict", "m.safetensors", greys / "light/230.png", "--json").json[0]["label"] == name
    assert "\x1b" not in shell("predict", "\x1b[2J", greys).err


def test_certify_agrees_with_the_library(shell):
    generator = np.random.default_rng(0)
    images, labels = generator.integers(0, 256, (40, 2, 2), np.uint8), generator.integers(0, 2, 40)
    np.savez("data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    torch.manual_seed(0)
    aeshield.save(vqc := aeshield.VQC(image_shape=(1, 2, 2), n_layers=2, n_classes=2), "vqc.safetensors")
    test = aeshield.load_dataset("data.npz").test
    expected = aeshield.certify(vqc, test.images, test.labels, [0, 0.1])
    found = shell("certify", "vqc.safetensors", "data.npz", "--eps", "0.1", "--json", "--out", "c.csv").json
    assert found["radii"]["l2"] == pytest.approx(expected.l2.tolist(), abs=1e-5)
    counts = [int((expected.l2 > eps).sum()) for eps in (0, 0.1)] + expected.proved.sum(1).tolist()
    assert [row["certified"] for row in found["results"]] == pd.read_csv("c.csv").certified.tolist() == counts
    assert counts[0] > counts[1] > counts[3]
    left = aeshield.evaluate(vqc, test.images, test.labels, 0.1)[0].correct_accepted
    assert [found["results"][3][name] for name in ("clean", "attacked", "proved")] == [counts[0], left, counts[3]]


def test_certify_takes_a_network_and_keeps_smoothing_apart_from_proofs(shell, brightness, greys):
    lines = shell("certify", brightness, greys, "--eps", "0.1", "--attack", "pgd").out.splitlines()
    assert lines[0].split()[:6] == ["norm", "eps", "total", "clean", "attacked", "proved"]
    assert lines[2].split()[4] == lines[2].split()[5] != "0"
    aeshield.save(aeshield.Smoothed(classifier=aeshield.load(brightness), sigma=0.25), "s.safetensors")
    rows = shell("certify", "s.safetensors", greys, "--json").json["results"]
    assert [(row["norm"], row["confidence"], "proved" in row) for row in rows] == [("l2", 0.999, False)] * 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evalute", "No such command"),
        ("evaluate MODEL", "Missing argument"),
        ("evaluate MODEL nowhere", "nowhere"),
        ("evaluate nothing.safetensors DATA", "nothing.safetensors"),
        ("evaluate junk.png DATA", "no safetensors file"),
        ("evaluate MODEL DATA --eps=-1", "--eps"),
        ("evaluate MODEL DATA --eps nan", "--eps"),
        ("evaluate MODEL DATA --eps 1/0", "--eps"),
        ("evaluate MODEL DATA -n 0", "--n-images"),
        ("evaluate MODEL DATA --norm l1", "--norm"),
        ("evaluate MODEL DATA --attack pdg", "pgd"),
        ("evaluate MODEL DATA --attack pgd --attack-option stpes=3", "stpes"),
        ("evaluate MODEL DATA --attack-option steps=3", "strong suite"),
        ("evaluate MODEL DATA --out a.xlsx", ".json or .csv"),
        ("evaluate MODEL DATA --out junk.png/a.csv", "cannot be written"),
        ("evaluate MODEL DATA --bounds 3", "low,high"),
        ("evaluate MODEL DATA --classes light,dark,other", "2 logits"),
        ("evaluate MODEL DATA --weights junk.png", "saved model"),
        ("evaluate absent:Net DATA", "absent"),
        ("evaluate absent/json.py:loads DATA", "no file absent/json.py"),
        ("evaluate MODEL data.csv --out data.csv", "would overwrite"),
        ("evaluate mine:Net DATA --weights junk.png", "no safetensors file"),
        ("evaluate mine:Net DATA --weights MODEL", "do not fit"),
        ("evaluate mine:broken DATA", "KeyError"),
        ("predict MODEL junk.png", "junk.png"),
        ("predict mine:function DATA", "--shape"),
        ("certify MODEL DATA --attack pdg", "pgd"),
        ("report", "results.csv"),
        ("report junk.png", "junk.png"),
        ("report . junk.png", "not both"),
    ],
)
def test_bad_input_gives_one_line(shell, own_code, brightness, greys, command, cause):
    Path("junk.png").write_text("not a picture")
    Path("data.csv").touch()
    answer = shell(*({"MODEL": brightness, "DATA": greys}.get(word, word) for word in command.split()))
    lines = [line for line in answer.err.splitlines() if line != "imported" and "warning" not in line]
    assert (answer.status > 0, answer.out, len(lines)) == (True, "", 1)
    assert lines[0].startswith("aeshield: error: ")
    assert cause in lines[0]
