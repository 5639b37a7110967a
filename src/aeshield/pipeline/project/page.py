"""Give `dvc plots` a page that carries its scripts. DVC's own loads them from a CDN, and is blank offline."""

from pathlib import Path

import vl_convert
from dvc.config import Config

_PAGE = """<!DOCTYPE html>
<html>
<head>
<meta charset="utf-8">
<title>aeshield plots</title>
<style>body { font-family: sans-serif; } body > div { margin: 16px; }</style>
<script>(function () { SCRIPTS })();</script>
</head>
<body>
{plot_divs}
</body>
</html>
"""


def install_page(project: Path) -> None:
    """Write the page into `.dvc/tmp`, and point this checkout's local DVC settings at it."""
    page = project / ".dvc/tmp/page.html"
    page.parent.mkdir(exist_ok=True)
    page.write_text(
        _PAGE.replace("SCRIPTS", vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", "5.21")),
        encoding="utf-8",
    )
    with Config(str(project / ".dvc")).edit("local") as settings:
        settings["plots"]["html_template"] = "tmp/page.html"
