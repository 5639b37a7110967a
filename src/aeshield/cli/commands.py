"""The options and help of the commands that work on models and results. Each imports its work only when called."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from aeshield.cli.choices import AttackChoice, DataChoice, ModelChoice
from aeshield.cli.options import budgets, check_output


class Norm(StrEnum):
    linf = "linf"
    l2 = "l2"


Model = Annotated[
    str, Argument(metavar="MODEL", help="A saved .safetensors file, or your own module:name or file.py:name.")
]
Data = Annotated[
    Path, Argument(metavar="DATA", exists=True, help="A folder of pictures by class, or .npz, IDX or CSV files.")
]
Eps = Annotated[
    list[str] | None,
    Option(metavar="LIST", help="Budgets, such as 0.05,0.1 or 8/255. 0 is always added.", show_default="0.1"),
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


def evaluate(
    model: Model,
    data: Data,
    eps: Eps = None,
    attack: Annotated[
        str,
        Option(
            metavar="NAME",
            help="strong (the whole suite), fgsm, pgd, momentum_pgd, apgd, annealing, square, rays, hop_skip_jump, "
            "carlini_wagner, random_noise, or your own module:name.",
        ),
    ] = "strong",
    attack_option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An option of the attack, such as steps=40.")
    ] = None,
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
    threat = AttackChoice(attack, attack_option or (), budgets(eps or ["0.1"]), norm.value, source, draws, seed)
    check_output(out, data)
    from aeshield.cli.evaluate import run

    chosen = ModelChoice(model, own or (), model_options or (), weights, shape, classes)
    sample = DataChoice(data, n_images, test_fraction, split_seed, label, bounds, encoding)
    run(chosen, sample, threat, name=name, as_json=as_json, out=out)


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


def certify(
    model: Model,
    data: Data,
    eps: Eps = None,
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
    """Prove how many of a VQC's answers no attack can change."""
    sizes = budgets(eps or ["0.1"])
    check_output(out, data)
    from aeshield.cli.certify import run

    chosen = ModelChoice(model, own or (), model_options or (), weights, shape, classes)
    sample = DataChoice(data, n_images, test_fraction, split_seed, label, bounds, encoding)
    run(chosen, sample, sizes, as_json=as_json, out=out)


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


COMMANDS = (evaluate, predict, certify, report)
