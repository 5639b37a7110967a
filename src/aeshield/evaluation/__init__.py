"""Attack a model, and score what happened."""

from aeshield.evaluation.curves import risk_coverage_curve, roc_curve
from aeshield.evaluation.driver import evaluate
from aeshield.evaluation.generation import generate, gradient_signs
from aeshield.evaluation.scoring import score

__all__ = ["evaluate", "generate", "gradient_signs", "risk_coverage_curve", "roc_curve", "score"]
