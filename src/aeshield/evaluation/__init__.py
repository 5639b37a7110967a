"""Attack a model, and score what happened."""

from aeshield.evaluation.driver import evaluate
from aeshield.evaluation.generation import generate, gradient_signs
from aeshield.evaluation.scoring import risk_coverage_curve, roc_curve, score
from aeshield.intake.adapter import Logits
from aeshield.intake.job import adapt

__all__ = ["Logits", "adapt", "evaluate", "generate", "gradient_signs", "risk_coverage_curve", "roc_curve", "score"]
