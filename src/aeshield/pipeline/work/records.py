"""What a piece writes down: rows of named tables, which the report joins."""

import json
import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aeshield.core.model import Model
from aeshield.core.outcome import Outcome
from aeshield.defenses.defense import Defense, purified_images
from aeshield.defenses.reject import Signals
from aeshield.evaluation.scoring import risk_coverage_curve, roc_curve
from aeshield.pipeline.work.bench import Bench

_N_EXAMPLES = 8
_CURVE_POINTS = 41


class Records:
    """Tables whose rows all start with the `shared` columns. Each method's `key` adds further columns."""

    def __init__(self, bench: Bench, **shared: Any) -> None:
        self._bench, self.shared = bench, dict(dataset=bench.dataset, seed=bench.seed, **shared)
        self.tables: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def add(self, table: str, **columns: Any) -> None:
        plain = {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in columns.items()}
        self.tables[table].append(self.shared | plain)

    def add_outcome(self, outcome: Outcome, *further_warnings: str, **key: Any) -> None:
        key = {**key, "eps": key.get("eps", outcome.eps)}
        self.add("results", **key, **outcome.counts)
        for warning in (*outcome.warnings, *further_warnings):
            where = ", ".join(self.shared[column] for column in ("classifier", "defense", "attack"))
            print(f"Warning, {where} at eps {key['eps']}: {warning}")
            self.add("warnings", **key, warning=warning)

    def add_threshold_curves(self, outcome: Outcome, **key: Any) -> None:
        """Record what the reject rule would do at other thresholds, at evenly spaced coverages."""
        roc, risk = roc_curve(outcome), risk_coverage_curve(outcome)
        for index in np.unique(np.linspace(0, len(risk.slack) - 1, _CURVE_POINTS).round().astype(int)):
            columns = {name: float(values[index]) for name, values in (roc._asdict() | risk._asdict()).items()}
            self.add("roc", **key, **columns, area=roc.area)

    def add_confidence(self, signals: Signals, threshold: float, **key: Any) -> None:
        means = {"mean_fidelity": signals.fidelity.mean().item(), "mean_margin": signals.margin.mean().item()}
        self.add("confidence", **key, **means, threshold=threshold)

    @torch.no_grad()
    def add_size(self, model: Model, clean: Tensor, **key: Any) -> None:
        """Record the number of parameters and, where a model post-selects, how often that succeeds."""
        encoders: Any = [part for part in model.modules() if getattr(part, "kind", "") == "subspace"]
        is_first = model.kind == "hidden" or getattr(getattr(model, "front", None), "autoencoder", None) in encoders
        success = None
        if encoders and is_first:
            success = encoders[0].trash_fidelity(model.seen_by(encoders[0], clean)).mean().item()
        self.add("parameters", **key, parameters=model.n_parameters, post_selection=success)

    @torch.no_grad()
    def add_pictures(self, model: Model, clean: Tensor, attacked: Tensor, **key: Any) -> None:
        """Record some examples for a bare classifier, or what a purifier makes of them."""
        clean, attacked = clean[:_N_EXAMPLES], attacked[:_N_EXAMPLES]
        views = {}
        if self.shared["defense"] == "none":
            views = {"clean": clean, "attacked": attacked, "perturbation": attacked - clean}
        elif isinstance(model, Defense) and not isinstance(model.classifier, Defense):
            views = {} if (purified := purified_images(model, attacked)) is None else {"purified": purified}
        for view, images in views.items():
            self.add(
                "examples",
                **key,
                view=view,
                images=images.movedim(1, -1).squeeze(-1).double().round(decimals=3).tolist(),
            )

    def write(self) -> None:
        (self._bench.folder / "scores.json").write_text(json.dumps(self.tables, allow_nan=False))
