"""The project commands' options and help. Each imports its work only when it is called."""

import os
from importlib.util import find_spec
from typing import Annotated

from typer import Argument, Option


def repro(
    targets: Annotated[list[str] | None, Argument(help="Stages to bring up to date, with all that they need.")] = None,
    jobs: Annotated[
        int | None,
        Option("--jobs", "-j", min=1, help="Stages to run at once.", show_default="the cores, divided by `threads`"),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster, such as tcp://10.0.0.1:8786.")
    ] = None,
    remote: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The DVC remote that carries files to and from the cluster.",
            show_default="the default remote, or else the cache",
        ),
    ] = None,
) -> None:
    """Run the pipeline's stale stages side by side, to the same results as `dvc repro`."""
    if scheduler and jobs:
        raise ValueError("--jobs is for this machine. A cluster runs one stage for each thread of its workers.")
    if remote and not scheduler:
        raise ValueError("--remote needs --scheduler: on one machine no file travels.")
    if os.name != "posix":
        raise ValueError("`aeshield repro` needs Linux, macOS or WSL. Use `dvc repro` here.")
    if not find_spec("distributed"):
        raise ValueError("`aeshield repro` needs Dask: run `pip install distributed`, or use `dvc repro`.")

    from aeshield.cli.project.driver import Driver
    from aeshield.cli.project.pipeline import Pipeline, find_root, locked_repo

    with locked_repo(find_root()) as repo:
        pipeline = Pipeline(repo, targets or [])
        Driver(pipeline, jobs=jobs or pipeline.jobs_that_fit(), scheduler=scheduler, remote=remote).run()


COMMANDS = (repro,)
