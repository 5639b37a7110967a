"""What a scoring stage writes down: rows of named tables, which the report joins."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aeshield.core.model import Model
from aeshield.core.outcome import Outcome
from aeshield.defenses.defense import Defense
from aeshield.defenses.reject import Signals
from aeshield.evaluation import risk_coverage_curve, roc_curve

_N_EXAMPLES = 8
_CURVE_POINTS = 41


class Records:
    """Tables whose rows all start with the `shared` columns. Each method's `key` adds further columns."""

    def __init__(self, **shared: Any) -> None:
        self.shared = shared
        self.tables: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def add(self, table: str, **columns: Any) -> None:
        plain = {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in columns.items()}
        self.tables[table].append(self.shared | plain)

    def add_outcome(self, outcome: Outcome, *further_warnings: str, **key: Any) -> None:
        key = {**key, "eps": key.get("eps", outcome.eps)}
        self.add("results", **key, **outcome.counts)
        for warning in (*outcome.warnings, *further_warnings):
            print(f"Warning, {key['defense']} under {key['attack']} at eps {key['eps']}: {warning}")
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
        encoder = getattr(getattr(model, "front", None), "autoencoder", None)
        success = encoder.trash_fidelity(clean).mean().item() if encoder and encoder.kind == "subspace" else None
        self.add("parameters", **key, parameters=model.n_parameters, post_selection=success)

    def add_examples(self, images: Tensor, **key: Any) -> None:
        self.add(
            "examples",
            **key,
            images=images[:_N_EXAMPLES].movedim(1, -1).squeeze(-1).double().round(decimals=3).tolist(),
        )

    @torch.no_grad()
    def add_reconstructions(self, model: Model, images: Tensor, **key: Any) -> None:
        """Record what a purifier hands its classifier. Other defenses have no such picture."""
        if isinstance(model, Defense) and not isinstance(model.classifier, Defense):
            purified, _ = model.purify(images[:_N_EXAMPLES])
            if purified.shape[1:] == images.shape[1:]:
                self.add_examples(purified, **key)

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.tables, allow_nan=False))
