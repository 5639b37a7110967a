"""The commands, by name."""

import typer

app = typer.Typer(
    help="Train, attack and defend classical and quantum classifiers, and learn how well each defense holds.",
    add_completion=False,
    rich_markup_mode=None,  # Rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


@app.callback()
def _options() -> None:
    pass
