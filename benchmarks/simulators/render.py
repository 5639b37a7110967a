"""Show the results as a Markdown table and as a plot."""

from pathlib import Path

from matplotlib.figure import Figure

from simulators.points import DEVICE, LINES, OURS, PEERS, WORKLOADS, Point
from simulators.results import Result, Results

_SHOWN = (OURS, DEVICE, *PEERS)
_MARKS = {"skipped": "skip", "predicted skip": "skip*", "not run": "·", "failed": "fails", "wrong": "differs"}
_LEGEND = (
    f"Times are ms a call. {OURS} is our own model; {DEVICE} is our PennyLane device, on the QNode that PennyLane's "
    "own get. The speed-up is our model's, over the fastest peer, and bold where it misses its goal. First "
    "call and peak memory are ours / that peer's. skip: over 60 s or 6 GB. skip\\*: a smaller point implies that. "
    "·: not run, since a smaller point puts it at over 4 s and over three times another peer's time. The CSV gives "
    "each reason."
)


def goal_at(point: Point) -> int:
    if point == ("train", 10, 100, 256):
        return 60
    if point.qubits == 4 and point.batch == 1:  # all overhead, which no job notices
        return 0
    return 10 if point.qubits >= 8 and point.batch >= 64 else 1


def table(results: Results) -> str:
    columns = ["workload", *Point._fields[1:], *_SHOWN, "speed-up", "first call, s", "peak, MB"]
    rows = [columns, ["---", *["--:"] * (len(columns) - 1)]]
    for point in sorted(results.at, key=lambda point: (list(WORKLOADS).index(point.workload), point)):
        found, peer, ratio = results.at[point], results.fastest_peer(point), results.speed_up(point)
        cells = [WORKLOADS[point.workload], *map(str, point[1:]), *(_time(found.get(name)) for name in _SHOWN)]
        both = [found[OURS], peer[1]] if peer else [found[OURS]]
        speed_up = "" if ratio is None else f"{ratio:.1f}×" if ratio >= goal_at(point) else f"**{ratio:.2f}×**"
        first = " / ".join(_digits(result.first_seconds, 2) for result in both)
        rows.append([*cells, speed_up, first, " / ".join(f"{result.peak_mb:.0f}" for result in both)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + f"\n\n{_LEGEND}\n"


def plot(results: Results, path: Path) -> None:
    """Draw a row of panels for each axis, and a column for each workload."""
    figure = Figure(figsize=(15, 8.5), layout="constrained")
    panels = figure.subplots(len(LINES), len(WORKLOADS), sharey="row")
    for row, (axis, sizes) in zip(panels, LINES.items(), strict=True):
        for panel, (workload, title) in zip(row, WORKLOADS.items(), strict=True):
            points = [Point(workload, *size) for size in sizes]
            for simulator in _SHOWN:
                found = [(point, results.at.get(point, {}).get(simulator)) for point in points]
                timed = {getattr(at, axis): 1e3 * one.seconds for at, one in found if one and one.status == "ok"}
                panel.plot(list(timed), list(timed.values()), "o-", label=simulator, lw=3 if simulator == OURS else 1.2)
            ticks = [getattr(point, axis) for point in points]
            others = ", ".join(f"{name} {getattr(points[0], name)}" for name in LINES if name != axis)
            panel.set(xscale="linear" if axis == "qubits" else "log", yscale="log", xlabel=f"{axis} ({others})")
            panel.set_xticks(ticks, map(str, ticks))
            panel.set_xticks([], minor=True)
            panel.set_title(title if axis == "qubits" else "")
            panel.grid(alpha=0.3)
        row[0].set_ylabel("ms a call")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=len(_SHOWN))
    figure.savefig(path, dpi=100)


def _time(result: Result | None) -> str:
    if result is None:
        return ""
    return _digits(1e3 * result.seconds, 3) if result.status == "ok" else _MARKS[result.status].replace("*", "\\*")


def _digits(number: float, count: int) -> str:
    return f"{float(f'{number:.{count}g}'):g}"
