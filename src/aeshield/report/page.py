"""Write a report: one self-contained HTML page, and beside it every table and figure for use in a paper."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from aeshield.report import exports
from aeshield.report.document import Document
from aeshield.report.standings import NORMS, THREATS
from aeshield.report.tables import COUNTS, KEY
from aeshield.report.text import anonymous, printable

Tracker = Callable[[list[Any]], Iterable[Any]]


def write_report(document: Document, folder: Path, *, title: str, track: Tracker = iter) -> Path:
    """Write `report.html`, `tables/` and `figures/`, and return the first. `track` may show the figures' progress."""
    warnings = document.tables["warnings"].assign(warning=lambda table: table.warning.map(anonymous))
    tables = document.tables | {"warnings": warnings}
    if document.standings:
        tables["standings"] = pd.concat(standing.for_print() for standing in document.standings)
    _remove_last_report(folder)
    for name, table in (tables | {f"study_{name}": table for name, table in document.studies.items()}).items():
        exports.write_table(name, table, folder / "tables")
    images = {}
    for name, figure in track([*document.figures.items(), *document.pictures.items()]):
        media_type, content = exports.write_figure(name, figure, folder / "figures")
        images[name] = Markup(f"data:{media_type};base64,{base64.b64encode(content).decode()}")
    page = folder / "report.html"
    contents = dict(title=title, document=document, tables=tables, images=images, warnings=_by_curve(warnings))
    page.write_text(_environment().get_template("report.html").render(contents), encoding="utf-8", newline="\n")
    return page


def _remove_last_report(folder: Path) -> None:
    """Remove the tables and figures that the page in this folder names, and nothing else."""
    page = folder / "report.html"
    text = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
    if '<p class="kicker">aeshield report</p>' in text:
        tables = [*re.findall(r"<(?:summary>|h3 id=\")(\w+)[ \"]", text), "warnings", "standings"]
        files = [f"tables/{name}.{suffix}" for name in tables for suffix in ("csv", "md", "tex")]
        for name in [*files, *re.findall(r"<figcaption>(figures/\w+\.pdf)<", text)]:
            (folder / name).unlink(missing_ok=True)


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Give each value that is no mapping, under its dotted key."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("aeshield.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    environment.globals.update(COUNTS=COUNTS, NORMS=NORMS, THREATS=THREATS, is_numeric=exports.is_numeric)
    environment.filters.update(cells=lambda table: exports.cells(table, str), flatten=flatten, setting=_setting)
    environment.filters.update(anonymous=anonymous, percent="{:.1f}".format, number="{:,.6g}".format)
    return environment


def _setting(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_setting(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    return anonymous(value) if isinstance(value, str) else "null" if value is None else str(value).lower()


def _by_curve(warnings: pd.DataFrame) -> list[Any]:
    """Say each warning once, with all the budgets at which it arose."""
    curve = [column for column in KEY if column not in ("seed", "source", "eps")]
    budgets = warnings.groupby([*curve, "warning"], sort=False, dropna=False).eps
    return list(
        budgets.agg(lambda eps: ", ".join(f"{each:g}" for each in eps.dropna().unique())).reset_index().itertuples()
    )
