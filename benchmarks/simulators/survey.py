"""Measure every simulator at every point, but spend no time on an answer that a smaller point has given."""

from collections.abc import Sequence

from simulators.points import DEVICE, OURS, PEERS, Point
from simulators.results import Result, Results
from simulators.timing import disagreement
from simulators.worker import MOST_SECONDS, Stopped, Worker

TOLERANCE = 2e-3  # of an array's largest entry: float32, through up to 300 layers

_WORTH_SECONDS, _FAR_SLOWER = 4.0, 3.0  # a call that takes longer, and is this much behind another peer, is not made


def survey(points: Sequence[Point], peers: Sequence[str], results: Results, *, cpu_time: bool) -> None:
    """Add what `results` still lack. Our own answers are the ones that each peer's are compared with."""
    workers = {simulator: Worker(simulator, cpu_time=cpu_time) for simulator in (OURS, DEVICE, *peers)}
    try:
        for point in points:
            missing = [simulator for simulator in workers if simulator not in results.at.get(point, {})]
            if not missing:
                continue
            ours = workers[OURS].measure(point)
            for simulator in missing:
                try:
                    _refuse_if_known(point, simulator, results)
                    timing, peak = ours if simulator == OURS else workers[simulator].measure(point)
                    off = disagreement(ours[0].answers, timing.answers)
                    status = "ok" if off <= TOLERANCE else "wrong"
                    result = Result(status, timing.seconds, timing.first_seconds, peak, off, timing.calls)
                except Stopped as stop:
                    result = Result(stop.args[0], note=stop.args[1])
                results.add(point, simulator, result)
                times = f"{1e3 * result.seconds:.4g} ms, first {result.first_seconds:.2g} s, {result.peak_mb:.0f} MB"
                print(*point, simulator, result.status, result.note or times, flush=True)
    finally:
        for worker in workers.values():
            worker.stop()


def _refuse_if_known(point: Point, simulator: str, results: Results) -> None:
    """Raise `Stopped` if the smaller points tell enough."""
    smaller = {
        other: row[simulator] for other, row in results.at.items() if other.is_within(point) and simulator in row
    }
    for other, result in smaller.items():
        if result.status == "skipped":
            raise Stopped("predicted skip", f"{result.note} at {_size(other)}")
    timed = [(other, result) for other, result in smaller.items() if result.status == "ok"]
    if simulator not in PEERS or not timed:
        return

    # The deepest such points only: scaling up a shallow one would multiply its fixed costs too.
    depth = max(other.layers for other, _ in timed)
    seconds, source = max(
        (result.seconds * _growth(simulator, other, point), other) for other, result in timed if other.layers == depth
    )
    reason, best = f"about {seconds:.0f} s, from {_size(source)}", results.fastest_peer(point)
    if seconds > MOST_SECONDS:
        raise Stopped("predicted skip", reason)
    if best and seconds > max(_WORTH_SECONDS, _FAR_SLOWER * best[1].seconds):
        raise Stopped("not run", f"{reason}: {seconds / best[1].seconds:.0f}× {best[0]}")


def _growth(simulator: str, small: Point, large: Point) -> float:
    """Estimate how many times longer a call takes, from its number of gates alone: wider states count for nothing."""
    gates = large.layers / small.layers
    if simulator != "lightning.qubit":
        return gates
    if large.workload == "attack":  # it differentiates the first state as a circuit, with gates for every amplitude
        gates = max(1, 2 ** (large.qubits - small.qubits - 1))
    return gates * large.batch / small.batch  # it runs the images one by one


def _size(point: Point) -> str:
    return f"{point.qubits} qubits × {point.layers} layers × {point.batch}"
