"""Attack a model, and score what happened."""

from aeshield.evaluation.curves import risk_coverage_curve, roc_curve
from aeshield.evaluation.driver import evaluate
from aeshield.evaluation.generation import generate, gradient_signs
from aeshield.evaluation.scoring import score
from aeshield.intake.job import adapt
from aeshield.intake.wrappers import Logits

__all__ = ["Logits", "adapt", "evaluate", "generate", "gradient_signs", "risk_coverage_curve", "roc_curve", "score"]
