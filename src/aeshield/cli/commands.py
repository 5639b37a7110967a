"""The commands' options and help. Each imports its work only when it is called."""

import os
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from aeshield.cli.options import AttackChoice, DataChoice, ModelChoice, budgets, check_output

app = typer.Typer(
    help="Train, attack and defend classical and quantum classifiers, and learn how well each defense holds.",
    add_completion=False,
    rich_markup_mode=None,  # Rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


class Norm(StrEnum):
    linf = "linf"
    l2 = "l2"


Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A saved .safetensors file, a pretrained model such as mnist/proved_cnn, or your own module:name.",
    ),
]
Data = Annotated[
    Path,
    Argument(metavar="DATA", help="mnist, fashion_mnist, a folder of pictures by class, or .npz, IDX or CSV files."),
]
Eps = Annotated[
    list[str] | None,
    Option(metavar="LIST", help="Budgets, such as 0.05,0.1 or 8/255. 0 is always added.", show_default="0.1"),
]
AttackName = Annotated[
    str,
    Option(
        metavar="NAME",
        help="strong (the whole suite), fgsm, pgd, momentum_pgd, apgd, annealing, square, rays, hop_skip_jump, "
        "carlini_wagner, random_noise, or your own module:name.",
    ),
]
AttackOptions = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="An option of the attack, such as steps=40.")
]
Scale = Annotated[
    list[str] | None,
    Option(metavar="NAME=SHARE", help="A table column's share of the budget. 0 fixes it.", show_default="1"),
]
NImages = Annotated[int, Option("--n-images", "-n", min=1, metavar="N", help="Use at most so many test images.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of a table.")]
Out = Annotated[Path | None, Option(metavar="FILE", help="Also write the results to this .json or .csv file.")]
Own = Annotated[
    list[str] | None, Option(metavar="MODULE:CLASS", help="A class of yours that the saved model is built from.")
]
ModelOptions = Annotated[
    list[str] | None, Option("--model-option", metavar="NAME=VALUE", help="A keyword for building your own model.")
]
Weights = Annotated[
    Path | None, Option(exists=True, dir_okay=False, metavar="FILE", help="A safetensors file for your own model.")
]
Shape = Annotated[str | None, Option(metavar="C,H,W", help="The images that your own model takes, such as 1,28,28.")]
Classes = Annotated[str | None, Option(metavar="LIST", help="The name of each logit, if the model has none.")]
TestFraction = Annotated[float, Option(metavar="SHARE", help="The share to test on, if DATA has no test set.")]
SplitSeed = Annotated[int, Option(min=0, metavar="N", help="Seeds the choice and order of the images.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="The label column of a CSV file.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="A CSV file's, if not UTF-8, such as cp1252.")]
Bounds = Annotated[str | None, Option(metavar="LOW,HIGH", help="The raw values that become 0 and 1.")]


@app.command()
def init(
    folder: Annotated[Path, Argument(help="Where the project goes. What is already there stays.")],
    preset: Annotated[
        str | None, Option(metavar="NAME", help="Start from a preset's parameters, such as grid.")
    ] = None,
) -> None:
    """Write a git and DVC project in which `dvc repro` runs your studies, or bring one up to this aeshield."""
    from aeshield.pipeline.project.start import start_project

    start_project(folder, preset=preset)


@app.command()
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


@app.command()
def evaluate(
    model: Model,
    data: Data,
    eps: Eps = None,
    attack: AttackName = "strong",
    attack_option: AttackOptions = None,
    scale: Scale = None,
    norm: Annotated[Norm, Option(help="The norm of the budgets.")] = Norm.linf,
    source: Annotated[
        str | None, Option(metavar="MODEL", help="Attack this other model, and score MODEL on its examples.")
    ] = None,
    draws: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Answers of a random model that the attacker averages.", show_default="10"),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the attack.")] = 0,
    n_images: NImages = 1000,
    as_json: Json = False,
    out: Out = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="The model's name in the results.")] = None,
    own: Own = None,
    model_options: ModelOptions = None,
    weights: Weights = None,
    shape: Shape = None,
    classes: Classes = None,
    test_fraction: TestFraction = 1.0,
    split_seed: SplitSeed = 0,
    label: Label = None,
    bounds: Bounds = None,
    encoding: Encoding = None,
) -> None:
    """Attack a model on a dataset, and count what it still gets right."""
    threat = AttackChoice(
        attack, attack_option or (), budgets(eps or ["0.1"]), norm.value, source, draws, seed, scale or ()
    )
    check_output(out, data)
    from aeshield.cli.evaluate import run

    chosen = ModelChoice(model, own or (), model_options or (), weights, shape, classes)
    sample = DataChoice(data, n_images, test_fraction, split_seed, label, bounds, encoding)
    run(chosen, sample, threat, name=name, as_json=as_json, out=out)


@app.command()
def predict(
    model: Model,
    files: Annotated[
        list[Path], Argument(metavar="FILES...", exists=True, help="Pictures, folders of them, or CSV files of rows.")
    ],
    as_json: Json = False,
    own: Own = None,
    model_options: ModelOptions = None,
    weights: Weights = None,
    shape: Shape = None,
    classes: Classes = None,
    encoding: Encoding = None,
) -> None:
    """Give each input's label and confidence, and accept or reject it."""
    from aeshield.cli.predict import run

    chosen = ModelChoice(model, own or (), model_options or (), weights, shape, classes)
    run(chosen, files, as_json=as_json, encoding=encoding)


@app.command()
def certify(
    model: Model,
    data: Data,
    eps: Eps = None,
    attack: AttackName = "strong",
    attack_option: AttackOptions = None,
    scale: Scale = None,
    n_images: NImages = 1000,
    as_json: Json = False,
    out: Out = None,
    own: Own = None,
    model_options: ModelOptions = None,
    weights: Weights = None,
    shape: Shape = None,
    classes: Classes = None,
    test_fraction: TestFraction = 1.0,
    split_seed: SplitSeed = 0,
    label: Label = None,
    bounds: Bounds = None,
    encoding: Encoding = None,
) -> None:
    """Prove how many answers no attack can change, beside how many an attack leaves."""
    threat = AttackChoice(
        attack, attack_option or (), budgets(eps or ["0.1"]), Norm.linf.value, None, None, 0, scale or ()
    )
    check_output(out, data)
    from aeshield.cli.certify import run

    chosen = ModelChoice(model, own or (), model_options or (), weights, shape, classes)
    sample = DataChoice(data, n_images, test_fraction, split_seed, label, bounds, encoding)
    run(chosen, sample, threat, as_json=as_json, out=out)


@app.command()
def report(
    sources: Annotated[
        list[Path] | None,
        Argument(
            metavar="[PROJECT | FILES...]",
            exists=True,
            help="A project's folder, or files that evaluate wrote.",
            show_default="this folder",
        ),
    ] = None,
    out: Annotated[Path, Option(file_okay=False, metavar="FOLDER", help="Where to write it.")] = Path("report"),
    title: Annotated[str, Option(metavar="TEXT", help="The page's heading.")] = "How each defense holds",
    eps: Annotated[
        float | None, Option(metavar="NUMBER", help="The budget to compare at.", show_default="the project's, or 0.1")
    ] = None,
) -> None:
    """Write one self-contained HTML report, with its tables and figures."""
    from aeshield.cli.report import run

    run(sources or [Path()], out=out, title=title, eps=eps)


@app.command()
def pretrained() -> None:
    """List the trained models that come with aeshield. Each name is a MODEL for the other commands."""
    import csv

    from aeshield.cli.terminal import print_table
    from aeshield.core.pretrained import TABLE

    print_table(list(csv.DictReader(TABLE.read_text().splitlines())))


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
