"""The simulator benchmark's bookkeeping, with made-up simulators in place of its processes."""

import importlib
from pathlib import Path

import numpy as np
import pytest

SECONDS_A_LAYER = {
    "aeshield": 0.001,
    "aeshield.qubit": 0.002,
    "tensorcircuit": 0.01,
    "default.qubit": 0.5,
    "lightning.qubit": 0.02,
}


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    survey, timing = (importlib.import_module(f"simulators.{name}") for name in ("survey", "timing"))
    calls = []

    class Worker:
        def __init__(self, simulator, *, cpu_time):
            self.simulator = simulator

        def measure(self, point):
            calls.append((self.simulator, point.layers))
            if self.simulator == "pennylane-jax":
                raise survey.Stopped("skipped", "over 6 GB")
            answer = np.array([np.nan if self.simulator == "lightning.qubit" else 1.0])
            return timing.Timing([answer], 1.0, SECONDS_A_LAYER[self.simulator] * point.layers, 3), 5.0

        def stop(self):
            pass

    monkeypatch.setattr(survey, "Worker", Worker)
    return survey, calls


def test_survey_marks_what_it_leaves_out_resumes_and_renders(bench, tmp_path):
    (survey, calls), path, render = bench, tmp_path / "results.csv", importlib.import_module("simulators.render")
    points = [survey.Point("train", 8, layers, 64) for layers in (4, 10, 300)]
    survey.survey(points[:1], render.PEERS, survey.Results(path), cpu_time=False)
    calls.clear()
    survey.survey(points, render.PEERS, survey.Results(path), cpu_time=False)
    assert calls == [
        (name, layers)
        for layers in (10, 300)
        for name in ("aeshield", "aeshield.qubit", "tensorcircuit", "lightning.qubit")
    ]

    results = survey.Results(path)
    assert [[row[peer].status for peer in render.PEERS] for row in results.at.values()] == [
        ["ok", "skipped", "ok", "wrong"],
        ["ok", "predicted skip", "not run", "wrong"],
        ["ok", "predicted skip", "predicted skip", "wrong"],
    ]
    assert "| 8 | 10 | 64 | 10 | 20 | 100 | skip\\* | · | differs | 10.0× | 1 / 1 | 5 / 5 |" in render.table(results)
