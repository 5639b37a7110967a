"""The progress bar of an evaluation: on a terminal only, and only once the work has taken a while."""

from torch import Tensor
from tqdm import tqdm

from aeshield.core.verdict import Predictor, Verdict

_DELAY = 1.0  # seconds


def budget_bar(count: int) -> tqdm:
    """Return a bar over `count` budgets."""
    return tqdm(total=count, desc="evaluate", unit="eps", disable=None, leave=False, delay=_DELAY, miniters=0)


def reporting(model: Predictor, bar: tqdm) -> Predictor:
    """Return the model, counting its queries on the bar: one budget can take minutes, of a length not known ahead."""
    queries = 0

    def counted(images: Tensor) -> Tensor | Verdict:
        nonlocal queries
        queries += len(images)
        bar.set_postfix_str(f"{queries:,} queries", refresh=False)
        bar.update(0)
        return model(images)

    return model if bar.disable else counted
