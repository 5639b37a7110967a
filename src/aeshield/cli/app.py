"""The commands, by name."""

from typing import Annotated

import typer

from aeshield.cli import commands
from aeshield.cli.project import commands as project_commands

app = typer.Typer(
    help="Train, attack and defend classical and quantum classifiers, and learn how well each defense holds.",
    add_completion=False,
    rich_markup_mode=None,  # Rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (*project_commands.COMMANDS, *commands.COMMANDS):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"aeshield {version('aeshield')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Typer takes the options of the whole program from a function's signature."""
