"""How far a share of a sample of images may be from that of all images."""

import math

_Z_95 = 1.959963984540054


def wilson_interval(hits: float, total: int) -> tuple[float, float]:
    """Return the 95% Wilson interval (low, high) of the share hits / total."""
    if not 0 <= hits <= total:
        raise ValueError(f"hits must lie between 0 and total={total}, got {hits}.")
    if total == 0:
        return 0.0, 1.0
    centre = (hits + _Z_95**2 / 2) / (total + _Z_95**2)
    half = _Z_95 * math.sqrt(hits * (total - hits) / total + _Z_95**2 / 4) / (total + _Z_95**2)
    return (0.0 if hits == 0 else centre - half), (1.0 if hits == total else centre + half)
