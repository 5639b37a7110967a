"""Time the simulator beside PennyLane and TensorCircuit-NG, after checking that their answers agree.

Goals, over the fastest peer: 60× on the `vqc100` training step, 10× from 8 qubits and a batch of 64 up, and 1×
elsewhere, but for one image on 4 qubits. Our device should beat `lightning.qubit` from 8 qubits up. The exit status
says whether they hold. Install the peers as benchmarks/requirements.txt says.
"""

import argparse
import runpy
from pathlib import Path

from simulators import render
from simulators.points import DEVICE, PEERS, Point, all_points, problem_at, quick_points
from simulators.results import Results
from simulators.survey import TOLERANCE, survey
from simulators.timing import disagreement, time_task

DOCS = Path(__file__).parents[1] / "docs"
YARDSTICK_GOAL = 0.6  # our time over its


def check_goals(results: Results) -> None:
    ratios = {point: results.speed_up(point) for point in results.at}
    missed = [point for point, ratio in ratios.items() if ratio and ratio < render.goal_at(point)]
    wrong = sum(result.status == "wrong" for row in results.at.values() for result in row.values())
    for point, row in results.at.items():
        lightning = row.get("lightning.qubit")
        if point.qubits >= 8 and lightning and lightning.status == "ok" and lightning.seconds < row[DEVICE].seconds:
            missed.append(point)
    if missed or wrong:
        raise SystemExit(f"{len(missed)} of {len(ratios)} points miss their goal, and {wrong} answers differ.")


def compare_with_yardstick(path: Path) -> None:
    """Time the `vqc100` and `vqc300` training steps, in turns, beside a module that has only that circuit."""
    import torch
    from simulators.on_torch import training_task

    from aeshield import VQC

    yardstick, ratios = runpy.run_path(str(path))["Yardstick"], []
    print("| training step, batch 256 | ours, ms | yardstick, ms | ours / yardstick |\n|---|--:|--:|--:|")
    for layers in (100, 300):
        (weights,), images, labels = problem_at(Point("train", 10, layers, 256))
        tasks = []
        for model in (VQC(n_qubits=10, n_layers=layers, n_classes=10), yardstick(layers)):
            model.weights.detach().copy_(torch.tensor(weights))
            tasks.append(training_task(model, torch.tensor(images), torch.tensor(labels), [model.weights]))
        ours, theirs = zip(*([time_task(task) for task in tasks] for _ in range(3)), strict=True)
        if not disagreement(ours[0].answers, theirs[0].answers) <= TOLERANCE:
            raise SystemExit("The yardstick's answers differ from ours.")
        our_time, its_time = (min(timing.seconds for timing in timings) for timings in (ours, theirs))
        ratios.append(our_time / its_time)
        print(f"| vqc{layers} | {1e3 * our_time:.1f} | {1e3 * its_time:.1f} | {ratios[-1]:.2f} |")
    if ratios[0] > YARDSTICK_GOAL:
        raise SystemExit(f"The vqc100 step takes {ratios[0]:.2f}× the yardstick's time; the goal is {YARDSTICK_GOAL}×.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="measure eight points, and write no file without --csv")
    mode.add_argument("--render", action="store_true", help="only write the CSV's table and plot to --figures")
    mode.add_argument("--yardstick", type=Path, help="only compare with this file's module `Yardstick(n_layers)`")
    parser.add_argument("--csv", type=Path, help="resume and add to this file (default: docs/results/simulators.csv)")
    parser.add_argument("--figures", type=Path, default=DOCS / "figures", help="default: docs/figures")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--cpu-time", action="store_true", help="count each process's CPU time, on a busy machine")
    options = parser.parse_args()
    if options.yardstick:
        compare_with_yardstick(options.yardstick)
        return
    results = Results(options.csv or (None if options.quick else DOCS / "results/simulators.csv"))
    if not options.render:
        survey(quick_points() if options.quick else all_points(), options.peers, results, cpu_time=options.cpu_time)
        print(f"\n{render.table(results)}")
        check_goals(results)
    elif results.at:
        (options.figures / "simulators.md").write_text(render.table(results))
        render.plot(results, options.figures / "simulators.png")
    else:
        raise SystemExit(f"{results.path} has no results to render. Run the benchmark first.")


if __name__ == "__main__":
    main()
