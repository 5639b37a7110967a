"""The papers' main claims, each judged by a stated rule on our run."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

EQUAL_WITHIN = 2  # points


class Claim(NamedTuple):
    claim: str
    ours: str
    verdict: str


def study1(rates: pd.DataFrame, retained: pd.DataFrame, bottlenecks: pd.DataFrame) -> Iterator[Claim]:
    blind = rates.query("classifier == 'mlp' and threat == 'semi_white' and eps > 0")
    means = blind.groupby(["dataset", blind.eps > 0.25, "defense"]).retained.mean().unstack()
    gaps = means[["dae_output", "cascade"]].rsub(means.dae_hidden, axis=0)

    def told(dataset: str, *, above: bool) -> tuple[pd.Series, str]:
        gap = gaps.loc[dataset, above]
        return gap, f"{dataset}: {gap.dae_output:+.1f} and {gap.cascade:+.1f}"

    gap, text = told("mnist", above=False)
    claim = f"Up to η = 0.25, `dae_hidden` equals `dae_output` and `cascade` (within {EQUAL_WITHIN} points)"
    yield Claim(claim, text, _verdict(gap.abs() <= EQUAL_WITHIN))
    gap, text = told("fashion_mnist", above=False)
    yield Claim("There, on Fashion-MNIST, it is the best of the three", text, _verdict(gap > 0))
    both, texts = zip(*(told(dataset, above=True) for dataset in ("mnist", "fashion_mnist")), strict=True)
    yield Claim("Above 0.25 it is a little worse than they are", "; ".join(texts), _verdict(pd.concat(both) < 0))

    ours = retained.pivot(index=["dataset", "threat"], columns="defense", values="ours")
    leads = ours.dae_hidden - ours.retrain
    yield Claim("It beats `retrain` on average", _listed(leads), _verdict(leads > 0))
    speed_up = bottlenecks.set_index("k")["our speed-up"][47]
    verdict = "holds" if speed_up >= 2.43 else "faster, but by less in this timing" if speed_up > 1 else "does not hold"
    yield Claim("Its classifier trains 2.43× faster", f"{speed_up:.2f}×", verdict)


def study2(scores: pd.DataFrame, confidence: pd.DataFrame) -> Iterator[Claim]:
    attacked = scores[scores.eps > 0]
    table = attacked.pivot(index=["dataset", "classifier", "attack", "eps"], columns="defense")
    leads, right = table.ours.qae_plus - table.ours.cae, table.accuracy
    best = leads.idxmax()
    text = (
        f"by {leads[best]:.1f} at most ({', '.join(map(str, best))}), where it answers "
        f"{right.qae_plus[best]:.1f}% of the images correctly and `cae` {right.cae[best]:.1f}%"
    )
    verdict = (
        "holds" if leads[best] >= 63 else "ahead by the score, but by less" if leads[best] > 0 else "does not hold"
    )
    yield Claim("`qae_plus` beats `cae` by up to 68 points (to within 5)", text, verdict)

    mnist = table.ours.loc["mnist"].groupby("classifier").mean()
    leads = mnist.qae - mnist.cae
    yield Claim("`qae` beats `cae` on MNIST, with 120 parameters", _listed(leads), _verdict(leads > 0))
    means = table.ours.groupby(["classifier", "dataset"]).mean()
    change = means.loc["vqc300"] - means.loc["vqc100"]
    text = f"from 100 to 300 layers, `qae` {_listed(change.qae)}; `cae` {_listed(change.cae)}"
    yield Claim("`qae` loses less with depth than `cae`", text, _verdict(change.qae > change.cae))

    margins = confidence.query("dataset == 'mnist' and classifier == 'vqc100'").set_index(["attack", "eps"]).mean_margin
    ends = pd.Series([margins["none", 0], margins["fgsm_unclipped", 0.3]])
    claim = "The mean margin falls from 0.198 to 0.051 at ε = 0.3 (to within 0.02)"
    yield Claim(claim, f"from {ends[0]:.3f} to {ends[1]:.3f}", _verdict((ends - [0.198, 0.051]).abs() <= 0.02))


def _listed(differences: pd.Series) -> str:
    names = (name if isinstance(name, str) else " ".join(name) for name in differences.index)
    return ", ".join(f"{name} {value:+.1f}" for name, value in zip(names, differences, strict=True))


def _verdict(cases: pd.Series) -> str:
    return (
        "holds" if cases.all() else f"holds in {cases.sum()} of {len(cases)} cases" if cases.any() else "does not hold"
    )
