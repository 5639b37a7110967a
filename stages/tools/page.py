"""Give this checkout a page for `dvc plots` that shows offline."""

from pathlib import Path

from aeshield.cli.project.page import install_page

if __name__ == "__main__":
    install_page(Path())
