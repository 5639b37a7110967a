"""Turn a table's cells into numbers, with either decimal mark, and refuse where the mark is in doubt."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Numbers:
    """Reads the rows of one file, and remembers which decimal marks they had."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.columns = path, columns
        self.first_comma: str | None = None
        self.has_points = self.has_decimal_commas = False

    def read(self, cells: list[str], line: int) -> np.ndarray:
        self.has_points = self.has_points or "." in "".join(cells)
        try:
            values = np.array(cells, dtype=float)
        except ValueError:
            values = np.array([_number(cell) for cell in cells])
            if commas := [cell.strip() for cell in cells if "," in cell]:
                self.first_comma = self.first_comma or f"line {line}: {commas[0]!r}"
                self.has_decimal_commas = self.has_decimal_commas or not all(map(_THOUSANDS.fullmatch, commas))
        if not np.isfinite(values).all():
            column = np.isfinite(values).argmin()
            fault = f"{cells[column]!r} is not a number" if cells[column].strip() else "the cell is empty"
            raise ValueError(
                f"{self.path}, line {line}, column {self.columns[column]!r}: {fault}. "
                "Write a plain number, remove the row, or leave the column out with `features`."
            )
        return values

    def check_decimal_mark(self) -> None:
        """Refuse a file in which a comma may separate thousands."""
        if self.first_comma and (self.has_points or not self.has_decimal_commas):
            raise ValueError(
                f"{self.path}, {self.first_comma} may have a decimal comma or a thousands separator. "
                "Save the numbers with decimal points and no separators."
            )


def is_number(cell: str) -> bool:
    return math.isfinite(_number(cell))


def plain_labels(labels: list[str]) -> list[str]:
    """Write whole numbers that were saved as floats, such as `1.0` or `1e+00`, as `1`. `010` stays as it is."""
    distinct = {label for label in set(labels) if is_number(label)}  # beside them, a label may be missing
    if not all(_number(label).is_integer() for label in distinct):
        return labels
    plain = {label: str(int(_number(label))) for label in distinct if re.search(r"[.,]0*$|\..*[eE]", label)}
    return [plain.get(label, label) for label in labels]


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan
