"""Signs that a model hides its gradients, so that its true accuracy may be lower than the one measured."""

from collections.abc import Iterable

from torch import Tensor

from aeshield.core.outcome import Outcome

# Any two attacks differ on a stray image; a sign must show on more than this share of them.
_NOISE = 0.01
_CONSEQUENCE = "The true accuracy may be lower."


def flat_gradients(flat: Tensor) -> tuple[str, ...]:
    """Warn if gradients are useless at the images marked in `flat` (batch,)."""
    count = int(flat.sum())
    warning = f"Masked gradients: they are zero, NaN or missing at {count} of {len(flat)} images. {_CONSEQUENCE}"
    return (warning,) if count > _NOISE * len(flat) else ()


def search_wins(count: int, total: int) -> tuple[str, ...]:
    """Warn if a search without gradients broke `count` images that gradients did not."""
    warning = f"Masked gradients: a gradient-free search broke {count} images that they did not. {_CONSEQUENCE}"
    return (warning,) if count > _NOISE * total else ()


def rising_curve(earlier: Iterable[Outcome], outcome: Outcome) -> tuple[str, ...]:
    """Warn if a larger budget left more images right than a smaller one did."""
    lowest = min(earlier, key=lambda other: other.accuracy, default=outcome)
    warning = (
        f"Accuracy rises from {lowest.accuracy:.1%} at eps {lowest.eps:g} to {outcome.accuracy:.1%} at "
        f"eps {outcome.eps:g}, so the attack misses examples that exist. {_CONSEQUENCE}"
    )
    return (warning,) if outcome.accuracy > lowest.accuracy + _NOISE else ()


def unaveraged_randomness(random: bool, draws: int) -> tuple[str, ...]:
    """Warn if a random model is attacked through single draws."""
    warning = f"The model is random, and the attack sees one draw a step. {_CONSEQUENCE} Pass draws=10 or more."
    return (warning,) if random and draws == 1 else ()
