"""Which defense holds against whom: every system against every attacker, at one budget."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from aeshield.report.tables import USUAL_EPS, system_names, worst_cells

NORMS = {"linf": "L∞", "l2": "L2"}
THREATS = {
    "none": "no attack",
    "black_box": "attacks another model",
    "semi_white": "does not know the defense",
    "adaptive": "knows the defense",
}


class Attacker(NamedTuple):
    threat: str
    attack: str

    @property
    def label(self) -> str:
        return THREATS[self.threat] + (f" ({self.attack})" if self.threat != "none" else "")


@dataclass(frozen=True)
class Standing:
    """`cells` has a row for each `system`, `threat` and `attack`: percentages and counts, as means over the seeds."""

    dataset: str
    norm: str
    eps: float
    cells: pd.DataFrame

    @property
    def attackers(self) -> list[Attacker]:
        """From the one who knows least to the one who knows most."""
        found = map(Attacker._make, self.cells[["threat", "attack"]].drop_duplicates().to_numpy())
        return sorted(found, key=lambda attacker: list(THREATS).index(attacker.threat))

    @property
    def informed(self) -> pd.DataFrame:
        """Each system's worst cell under an attacker who knows it, the best system first."""
        worst = self.cells[self.cells.threat == "adaptive"].sort_values("accuracy").drop_duplicates("system")
        return worst.sort_index().sort_values("accuracy", ascending=False, kind="stable")

    @property
    def all_met_the_suite(self) -> bool:
        return set(self.informed.system) <= set(self.cells.system[self.cells.attack == "strong"])

    @property
    def systems(self) -> list[str]:
        return list(dict.fromkeys([*self.informed.system, *self.cells.system]))

    @property
    def proved(self) -> dict[str, float]:
        """The percentage that is proved, of each system that has a proof. It is on the images of its worst cell."""
        cells = self.informed
        return dict(cells.set_index("system").proved.dropna()) if "proved" in cells else {}

    def row(self, system: str) -> list[Any]:
        """Return the system's cell under each of the `attackers`, or None where they did not meet."""
        cells = {(cell.threat, cell.attack): cell for cell in self.cells[self.cells.system == system].itertuples()}
        return [cells.get(attacker) for attacker in self.attackers]

    def for_print(self) -> pd.DataFrame:
        """Return a row a system and a column an attacker, each cell being `accuracy (low to high)`."""
        figures = [
            [cell and f"{cell.accuracy:.1f} ({cell.low:.1f} to {cell.high:.1f})" for cell in self.row(system)]
            for system in self.systems
        ]
        key = pd.DataFrame(dict(dataset=self.dataset, norm=self.norm, eps=self.eps, system=self.systems))
        table = key.join(pd.DataFrame(figures, columns=[attacker.label for attacker in self.attackers]))
        return table.assign(proved=table.system.map(self.proved).round(1)) if self.proved else table


def standings(rates: pd.DataFrame, warnings: pd.DataFrame, eps: float | None) -> list[Standing]:
    """Compare the systems of each dataset and norm at `eps` or, where nothing has it, at a budget that most share."""
    rates = rates[rates.eps.notna()]
    key = [column for column in warnings.columns if column != "warning"]
    rates = rates.assign(system=system_names(rates), warned=_rows(rates[key]).isin(_rows(warnings[key])))
    return [
        Standing(dataset, norm, focus := _focus(rows, eps or USUAL_EPS), _cells(rows, focus))
        for (dataset, norm), rows in rates.groupby(["dataset", "norm"], sort=False)
    ]


def _rows(table: pd.DataFrame) -> pd.Series:
    return pd.Series(list(table.itertuples(index=False, name=None)), index=table.index, dtype=object)


def _focus(rows: pd.DataFrame, wanted: float) -> float:
    shared_by = rows[rows.eps > 0].groupby("eps").system.nunique()
    if shared_by.empty:
        return 0.0
    commonest = shared_by.index[shared_by == shared_by.max()]
    return wanted if wanted in shared_by.index else float(commonest[(len(commonest) - 1) // 2])


def _cells(rows: pd.DataFrame, eps: float) -> pd.DataFrame:
    clean = rows[rows.eps == 0].assign(threat="none", attack="none")
    return worst_cells(clean, rows[(rows.eps == eps) & (rows.eps > 0)], ["system"], ["threat", "attack"])
