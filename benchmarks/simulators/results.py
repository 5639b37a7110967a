"""The table of results, which grows on disk a row at a time."""

import csv
from pathlib import Path
from typing import NamedTuple

from simulators.points import OURS, PEERS, Point

_NUMBERS = ("seconds", "first_seconds", "peak_mb", "disagreement", "calls")


class Result(NamedTuple):
    status: str  # ok, skipped, predicted skip, not run, failed or wrong
    seconds: float = 0.0
    first_seconds: float = 0.0
    peak_mb: float = 0.0
    disagreement: float = 0.0
    calls: float = 0.0
    note: str = ""


class Results:
    """Each point's result for each simulator. Without a path they are kept in memory alone."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.at: dict[Point, dict[str, Result]] = {}
        if path and path.exists():
            for row in csv.DictReader(path.read_text().splitlines()):
                point = Point(row["workload"], *(int(row[axis]) for axis in Point._fields[1:]))
                numbers = {name: float(row[name] or 0) for name in _NUMBERS}
                self.at.setdefault(point, {})[row["simulator"]] = Result(row["status"], **numbers, note=row["note"])

    def add(self, point: Point, simulator: str, result: Result) -> None:
        self.at.setdefault(point, {})[simulator] = result
        if self.path is None:
            return
        with self.path.open("a", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not file.tell():
                writer.writerow([*Point._fields, "simulator", *Result._fields])
            numbers = [f"{getattr(result, name):.5g}" if result.seconds else "" for name in _NUMBERS]
            writer.writerow([*point, simulator, result.status, *numbers, result.note])

    def fastest_peer(self, point: Point) -> tuple[str, Result] | None:
        peers = [pair for pair in self.at.get(point, {}).items() if pair[0] in PEERS and pair[1].status == "ok"]
        return min(peers, key=lambda pair: pair[1].seconds, default=None)

    def speed_up(self, point: Point) -> float | None:
        """Return the fastest peer's time over ours."""
        peer = self.fastest_peer(point)
        return peer[1].seconds / self.at[point][OURS].seconds if peer else None
