"""Tables as CSV, Markdown and LaTeX, and figures as PDF and SVG."""

import csv
import io
import warnings
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from aeshield.report.text import as_cell, as_latex, as_markdown

# Text stays text: a PDF can be searched, and a browser supplies the letters that Matplotlib's font lacks.
_TEXT_AS_TEXT = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "aeshield"}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def cells(table: pd.DataFrame, escape: Callable[[object], str]) -> list[list[str]]:
    """Return the header and the rows as text. Only what is no number goes through `escape`."""

    def show(value: object) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.10g}" if isinstance(value, int | float) and not isinstance(value, bool) else escape(value)

    return [list(map(escape, table.columns)), *(list(map(show, row)) for row in table.itertuples(index=False))]


def is_numeric(table: pd.DataFrame) -> list[bool]:
    return [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes]


def to_csv(table: pd.DataFrame) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(cells(table, as_cell))
    return text.getvalue()


def to_markdown(table: pd.DataFrame) -> str:
    header, *rows = cells(table, as_markdown)
    rule = ["--:" if numeric else "---" for numeric in is_numeric(table)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def to_latex(table: pd.DataFrame) -> str:
    header, *rows = (" & ".join(row) + r" \\" for row in cells(table, as_latex))
    columns = "".join("r" if numeric else "l" for numeric in is_numeric(table))
    opening = [r"% Needs \usepackage{booktabs,longtable}", rf"\begin{{longtable}}{{{columns}}}", r"\toprule"]
    return "\n".join([*opening, header, r"\midrule", r"\endhead", *rows, r"\bottomrule", r"\end{longtable}", ""])


def write_table(name: str, table: pd.DataFrame, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, convert in {"csv": to_csv, "md": to_markdown, "tex": to_latex}.items():
        (folder / f"{name}.{suffix}").write_text(convert(table), encoding="utf-8", newline="\n")


def write_figure(name: str, figure: Figure | Path, folder: Path) -> tuple[str, bytes]:
    """Write a figure, or a PNG file, as a PDF. Return it for a browser too: its media type and its bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    pdf = folder / f"{name}.pdf"
    if isinstance(figure, Path):
        with Image.open(figure, formats=["PNG"]) as picture:
            picture.convert("RGB").save(pdf, resolution=110, quality=95, creationDate=None, modDate=None)
        return "image/png", figure.read_bytes()
    svg = io.BytesIO()
    with rc_context(_TEXT_AS_TEXT), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(pdf, metadata={"CreationDate": None})
        figure.set_layout_engine("none")  # laying out is half of the work, and has just been done
        figure.savefig(svg, format="svg", metadata=_NO_METADATA)
    return "image/svg+xml", svg.getvalue()
