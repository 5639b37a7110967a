"""The one training loop."""

from aeshield.training.loop import History, fit, fit_best

__all__ = ["History", "fit", "fit_best"]
