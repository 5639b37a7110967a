"""`aeshield report`: find a project's or some evaluations' files, and write their report."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from aeshield.cli.provenance import trace
from aeshield.cli.terminal import progress
from aeshield.report.document import Document, of_evaluations, of_pipeline
from aeshield.report.evaluations import read_evaluation
from aeshield.report.page import write_report
from aeshield.report.tables import read_tables
from aeshield.report.text import printable


def run(sources: Sequence[Path], *, out: Path, title: str, eps: float | None) -> None:
    if not any(source.is_dir() for source in sources):
        document = _read_evaluations(sources, eps)
    elif len(sources) == 1:
        document = _read_project(sources[0], eps)
    else:
        raise ValueError("Give one project folder, or files that aeshield evaluate wrote, but not both.")
    print(printable(write_report(document, out, title=title, track=partial(progress, unit="figure"))))


def _read_project(project: Path, eps: float | None) -> Document:
    if not (project / "metrics/results.csv").is_file():
        raise ValueError(
            f"There is no {project / 'metrics/results.csv'}. Run the pipeline there first, "
            "or name files that aeshield evaluate wrote."
        )
    pictures = {path.stem: path for path in sorted(project.glob("plots/*.png"))}
    return of_pipeline(read_tables(project / "metrics"), pictures, trace(project), eps)


def _read_evaluations(files: Sequence[Path], eps: float | None) -> Document:
    """A report names files without their folders, so those of one name get numbers."""
    repeats = Counter(file.name for file in files)
    names = [file.name + (f" #{number}" if repeats[file.name] > 1 else "") for number, file in enumerate(files, 1)]
    return of_evaluations({name: read_evaluation(file) for name, file in zip(names, files, strict=True)}, eps)
