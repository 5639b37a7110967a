"""Tables and plots of what `evaluate` and `certify` returned, with no pipeline.

Each plot draws on the Matplotlib axes `ax` and returns them. Without `ax` it returns a new figure, which shows by
itself at the end of a notebook's cell and has `savefig`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from aeshield.certificates.certificate import Certificate, three_counts
from aeshield.core.outcome import Outcome
from aeshield.defenses.defense import purified_images
from aeshield.evaluation.scoring import risk_coverage_curve
from aeshield.report import drawing
from aeshield.report.tables import COUNTS
from aeshield.report.text import printable

Results = Mapping[str, Sequence[Outcome]] | Sequence[Outcome]
Proofs = Mapping[str, Certificate] | Certificate | None

_ALONE = "model"


def to_frame(outcomes: Results, proofs: Proofs = None) -> pd.DataFrame:
    """Return one row for each outcome: `eps`, `accuracy`, its 95% interval `low` to `high`, and the counts.

    Args:
        outcomes: what `evaluate` returned, or a mapping of names to such results. The names go in a column `model`.
        proofs: what `certify` returned for the same images, or a mapping with some of the same names. This adds the
            share that is `proved`.
    """
    rows = []
    for name, each, proof in _named(outcomes, proofs):
        for outcome in each:
            low, high = outcome.interval
            row = dict(model=name, eps=outcome.eps, accuracy=outcome.accuracy, low=low, high=high)
            row |= {} if proofs is None else {"proved": _proved(outcome, proof)}
            rows.append(row | {"total": outcome.total, **outcome.counts, "warnings": " ".join(outcome.warnings)})
    return pd.DataFrame(rows).drop(columns=[] if isinstance(outcomes, Mapping) else "model")


@drawing.names_as_text
def plot_curves(
    curves: Results, proofs: Proofs = None, *, title: str = "Accuracy under attack", ax: Axes | None = None
) -> Any:
    """Draw accuracy against eps, with 95% intervals. A proof adds a dashed line, and a hatched band up to the attack.

    The arguments are those of `to_frame`. Like every plot, it draws on `ax` and returns it; without `ax`, it returns a
    new figure.
    """
    panel, frame = _panel(ax), to_frame(curves, proofs).sort_values("eps", kind="stable")
    for number, (name, rows) in enumerate(frame.groupby(frame.get("model", lambda _: _ALONE), sort=False)):
        points = 100 * rows.filter(["accuracy", "low", "high", "proved"]).rename(columns={"accuracy": "y"})
        points, alone = points.assign(x=rows.eps), not isinstance(curves, Mapping) and proofs is not None
        line = drawing.curve(panel, points, number, label="attacked" if alone else printable(name))
        if len(known := points.dropna()) and "proved" in known:
            label = "proved" if alone else f"{printable(name)}, proved"
            drawing.curve(panel, known[["x"]].assign(y=known.proved), number, label=label, hollow=True)
            style: dict[str, Any] = dict(
                facecolor="none", edgecolor=line.get_color(), hatch="///", linewidth=0, alpha=0.5
            )
            panel.fill_between(known.x, known.proved, known.y, **style)
    panel.set(title=f"{title} (95% intervals)", xlabel="ε", ylabel="correct and accepted (%)", ylim=(-2, 102))
    return _finished(panel, ax, panel.lines)


@drawing.names_as_text
def plot_outcomes(outcomes: Sequence[Outcome], *, ax: Axes | None = None) -> Any:
    """Draw a bar for each eps, split into the four outcomes: correct or wrong, and accepted or rejected."""
    panel = _panel(ax)
    drawing.outcomes(panel, to_frame(outcomes).groupby("eps")[COUNTS].sum())
    panel.set_xlabel("ε")
    return _finished(panel, ax, panel.containers, loc="center left", bbox_to_anchor=(1, 0.5))


@drawing.names_as_text
def plot_examples(
    clean: Tensor, attacked: Outcome, defense: Any = None, *, count: int = 8, ax: Axes | None = None
) -> Any:
    """Draw the first images in rows: clean, attacked and, if the defense has a purifier, purified.

    Args:
        clean: the images (batch, channels, height, width) that were attacked.
        attacked: an outcome of `evaluate(…, keep_images=True)`. Its answers stand under the images.
        defense: a `Defense`, perhaps with a reject option, whose front end returns images.
        count: how many images to show.
    """
    if not isinstance(attacked, Outcome) or attacked.images is None:
        raise ValueError("plot_examples needs one outcome with its images: evaluate(…, keep_images=True)[i].")
    if attacked.images.ndim != 4 or attacked.images.shape != tuple(clean.shape):
        raise ValueError(
            "plot_examples needs the clean images (batch, channels, height, width) of this outcome, whose own have the "
            f"shape {tuple(attacked.images.shape)}; got {tuple(clean.shape)}."
        )
    rows = {"clean": torch.as_tensor(clean[:count]), f"ε = {attacked.eps:g}": attacked.images[:count]}
    if defense is not None:
        if (purified := purified_images(defense, attacked.images[:count])) is None:
            raise ValueError("This model has no front end that returns images, so leave `defense` out.")
        rows["purified"] = purified
    panel, (height, width) = _panel(ax, size=(7, 0.75 * len(rows) - 0.5)), clean.shape[2:]
    drawing.images(panel, torch.cat([each.detach().cpu() for each in rows.values()], 2).movedim(1, -1).float().numpy())
    panel.set_yticks([height * (row + 0.5) for row in range(len(rows))], rows)
    answers = zip(
        attacked.predictions[:count].tolist(), attacked.accepted.tolist(), attacked.correct.tolist(), strict=False
    )
    words = [f"{answer} {'✓' if right else '✗'}" if accepted else "rejected" for answer, accepted, right in answers]
    panel.set_xticks([width * (column + 0.5) for column in range(len(words))], words)
    panel.set(frame_on=False, xlabel="the whole model's answer to the attacked image")
    panel.tick_params(length=0)
    return _finished(panel, ax)


@drawing.names_as_text
def plot_transfer(outcomes: Mapping[tuple[str, str], Outcome], *, ax: Axes | None = None) -> Any:
    """Draw a heat map of the accuracy that each source's examples leave of each target.

    Args:
        outcomes: for each (source's name, target's name), one outcome of `evaluate(target, …, source=source)`.
    """
    if not (outcomes and all(isinstance(each, Outcome) for each in outcomes.values())):
        raise TypeError("plot_transfer needs {(source, target): outcome}, with one outcome for each pair.")
    cells = pd.Series({tuple(map(printable, pair)): 100 * outcome.accuracy for pair, outcome in outcomes.items()})
    panel = _panel(ax)
    drawing.grid(panel, cells.unstack().reindex(index=cells.index.unique(0), columns=cells.index.unique(1)), "Blues")
    panel.set(title="Correct and accepted (%)", xlabel="target", ylabel="source of the examples")
    return _finished(panel, ax)


@drawing.names_as_text
def plot_risk_coverage(outcomes: Results, *, ax: Axes | None = None) -> Any:
    """Draw, for a model that can reject, how many answers are wrong against how many are given, at every threshold.

    The examples stay as they are. An attacker who knew another threshold would make other ones.
    """
    panel = _panel(ax)
    named = [(name, outcome) for name, each, _ in _named(outcomes, None) for outcome in each]
    for number, (name, outcome) in enumerate(named):
        if outcome.slack.isposinf().all():
            raise ValueError(f"The {name} never rejects, so it has no threshold to move. Give it one with calibrate.")
        _, coverage, risk = risk_coverage_curve(outcome)
        label = (f"{printable(name)}, " if isinstance(outcomes, Mapping) else "") + f"ε = {outcome.eps:g}"
        drawing.curve(panel, pd.DataFrame(dict(x=100 * coverage, y=100 * risk)), number, label=label)
    panel.set(xlabel="images answered (%)", ylabel="answers that are wrong (%)")
    return _finished(panel, ax, panel.lines)


def _named(outcomes: Results, proofs: Proofs) -> Iterator[tuple[str, Sequence[Outcome], Certificate | None]]:
    named = outcomes if isinstance(outcomes, Mapping) else {_ALONE: outcomes}
    known = proofs if isinstance(proofs, Mapping) else {} if proofs is None else {_ALONE: proofs}
    if not named:
        raise ValueError("There are no outcomes. Pass {name: outcomes}, or the outcomes of one evaluate.")
    if stray := known.keys() - named.keys():
        raise ValueError(f"The proofs must have the names of the outcomes, {list(named)}; got {stray.pop()!r}.")
    for name, each in named.items():
        if not (isinstance(each, Sequence) and each and all(isinstance(outcome, Outcome) for outcome in each)):
            raise TypeError(f"{name!r} must be a list of outcomes, as evaluate returns, got {each!r:.60}.")
        yield name, each, known.get(name)


def _proved(outcome: Outcome, proof: Certificate | None) -> float:
    if proof is not None and (proof.proved is None or len(proof.correct) != outcome.total):
        raise ValueError(f"A proof must come from certify(…, eps=[…]) on the same {outcome.total} images.")
    if proof is None or proof.proved is None or outcome.eps not in proof.eps:
        return float("nan")
    held, proved = outcome.correct & outcome.accepted, proof.proved[proof.eps.index(outcome.eps)]
    return three_counts(proof.correct, held, proved, eps=outcome.eps)["proved"] / outcome.total


def _panel(ax: Axes | None, size: tuple[float, float] = (5.5, 2.8)) -> Axes:
    return drawing.panels(1, 1, "", size=size)[1][0, 0] if ax is None else ax


def _finished(panel: Axes, ax: Axes | None, named: Any = (), **place: Any) -> Axes | Figure | None:
    if named:  # given by hand, or Matplotlib would leave out a name that starts with an underscore
        panel.legend(named, [each.get_label() for each in named], frameon=False, **place)
    return panel.get_figure(root=True) if ax is None else panel
