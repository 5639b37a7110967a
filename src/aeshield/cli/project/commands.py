"""The project commands' options and help. Each imports its work only when it is called."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def init(
    folder: Annotated[Path, Argument(help="Where the project goes. What is already there stays.")],
    preset: Annotated[
        str | None, Option(metavar="NAME", help="Start from a preset's parameters, such as grid.")
    ] = None,
) -> None:
    """Write a git and DVC project in which `dvc repro` runs your studies, or bring one up to this aeshield."""
    from aeshield.pipeline.project.start import start_project

    start_project(folder, preset=preset)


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
    preset: Annotated[
        str | None, Option(metavar="NAME", help="Lay presets/NAME.yaml over the parameters, and run in runs/NAME/.")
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

    from aeshield.pipeline.params.reading import refuse_first_form
    from aeshield.pipeline.params.trees import read_yaml
    from aeshield.pipeline.project.driver import Driver
    from aeshield.pipeline.project.pipeline import Pipeline
    from aeshield.pipeline.project.presets import prepare_preset
    from aeshield.pipeline.project.repository import find_root, locked_repo
    from aeshield.pipeline.project.shipping import find_store

    root = find_root()
    refuse_first_form(read_yaml(root / "params.yaml"))
    store = find_store(root, remote) if scheduler else None
    with locked_repo(prepare_preset(root, preset) if preset else root) as repo:
        pipeline = Pipeline(repo, targets or [])
        Driver(pipeline, jobs=jobs or pipeline.jobs_that_fit(), scheduler=scheduler, store=store).run()


COMMANDS = (init, repro)
