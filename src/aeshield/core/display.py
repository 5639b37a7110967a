"""Small tables, for a terminal and for a notebook."""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]  # which all have the same keys


def text_table(rows: Rows, show: Callable[[Any], str] = str) -> str:
    lines = [list(rows[0]), *([show(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def html_table(rows: Rows) -> str:
    """Use the markup that notebooks style for pandas."""

    def line(tag: str, cells: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row.values()) for row in rows)
    return f'<table class="dataframe"><thead>{line("th", rows[0] if rows else ())}</thead><tbody>{body}</tbody></table>'
