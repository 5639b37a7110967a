"""Tables and plots of what `evaluate` and `certify` return."""

import sys

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import aeshield
from aeshield import FGSM, Defense, calibrate, certify, evaluate, to_frame
from aeshield.core import progress
from aeshield.core.intervals import wilson_interval

IMAGES, LABELS = torch.tensor([0.55, 0.65, 0.75, 0.85]).view(4, 1, 1, 1).repeat(1, 1, 2, 3), [0] * 4


def bright(images):
    lead = images.mean((1, 2, 3))[:, None] - 0.5
    return torch.cat([lead, -lead], 1)


@pytest.fixture(scope="module")
def outcomes():
    return evaluate(bright, IMAGES, LABELS, [0, 0.1, 0.2], attack=FGSM(), keep_images=True)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_a_frame_has_a_row_for_each_outcome(outcomes):
    frame = to_frame(outcomes)
    assert frame[["eps", "accuracy", "wrong_accepted"]].values.tolist() == [[0, 1, 0], [0.1, 0.75, 1], [0.2, 0.5, 2]]
    assert (frame.low[2], frame.high[2]) == wilson_interval(2, 4)
    both = to_frame({"a": outcomes, "b": outcomes[:1]}, {"a": certify(bright, IMAGES, LABELS, [0.2, 0])})
    assert both.model.tolist() == ["a", "a", "a", "b"]
    np.testing.assert_equal(both.proved.tolist(), [1, np.nan, 0.5, np.nan])


def test_a_proof_of_other_images_or_of_another_model_is_refused(outcomes):
    with pytest.raises(ValueError, match="same 4 images"):
        to_frame(outcomes, certify(bright, IMAGES[:2], LABELS[:2], 0.1))
    with pytest.raises(RuntimeError, match="proved and broken"):
        to_frame(outcomes, certify(bright, IMAGES.flip(0), LABELS, 0.1))


def test_a_notebook_shows_tables_whose_text_stays_text(outcomes):
    assert "<td>0.1</td><td>75.0%</td><td>30.1% to 95.4%</td>" in outcomes._repr_html_()
    assert str(outcomes).splitlines()[2].split()[:3] == ["0.1", "75.0%", "30.1%"]
    warned = aeshield.Outcome(**vars(outcomes[0]) | {"warnings": ("<b>",)})
    assert "&lt;b&gt;" in warned._repr_html_()
    assert "<td>0.2</td><td>50.0%</td>" in certify(bright, IMAGES, LABELS, 0.2)._repr_html_()


def test_a_notebook_shows_progress_and_a_pipe_does_not(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY", 0)
    for is_notebook in (False, True):
        if is_notebook:
            monkeypatch.setitem(sys.modules, "ipykernel", sys)
        evaluate(bright, IMAGES, LABELS, 0.1, attack=FGSM())
        certify(bright, IMAGES, LABELS, 0.1)
        shown = capsys.readouterr().err
        assert ("evaluate" in shown, "certify" in shown) == (is_notebook, is_notebook)


def test_the_proved_band_lies_between_the_proof_and_the_attack(ax):
    weak = evaluate(bright, IMAGES, LABELS, [0, 0.2], attack=lambda model, images, labels, budget: images)
    assert aeshield.plot_curves(weak, certify(bright, IMAGES, LABELS, [0, 0.2]), ax=ax) is ax
    assert [line.get_ydata().tolist() for line in ax.lines] == [[100, 100], [100, 50]]
    assert {(0.2, 50), (0.2, 100)} <= set(map(tuple, ax.collections[-1].get_paths()[0].vertices.tolist()))


def test_the_four_outcomes_and_the_risk(outcomes, ax):
    careful = evaluate(calibrate(bright, IMAGES, coverage=0.75), IMAGES, [0, 0, 0, 1], 0)
    bars = aeshield.plot_outcomes(careful, ax=ax).containers
    assert [bar[0].get_height() for bar in bars] == [50, 25, 25, 0]
    (line,) = aeshield.plot_risk_coverage(careful).axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), [[100, 25], [75, 100 / 3], [50, 50], [25, 100]])
    with pytest.raises(ValueError, match="never rejects"):
        aeshield.plot_risk_coverage(outcomes)


def test_examples_are_in_rows_with_their_answers(outcomes, ax):
    aeshield.plot_examples(IMAGES, outcomes[1], Defense(front=lambda x: x / 2, classifier=bright), count=2, ax=ax)
    np.testing.assert_allclose(
        ax.images[0].get_array()[::2, ::3], [[0.55, 0.65], [0.45, 0.55], [0.225, 0.275]], atol=1e-6
    )
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1 ✗", "0 ✓"]
    with pytest.raises(ValueError, match="keep_images"):
        aeshield.plot_examples(IMAGES, evaluate(bright, IMAGES, LABELS, 0)[0])


def test_the_transfer_map_has_sources_down_and_targets_across(outcomes, ax):
    aeshield.plot_transfer({("z", "z"): outcomes[2], ("z", "a"): outcomes[1], ("a", "z"): outcomes[0]}, ax=ax)
    assert ax.images[0].get_array().tolist() == [[50, 75], [100, None]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["z", "a"]
