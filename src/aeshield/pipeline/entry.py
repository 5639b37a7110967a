"""`python -m stages NAME …`: start a stage of `dvc.yaml`, and end it with its result or with a clear error."""

import gc
import os
import sys
from pathlib import Path

from aeshield.pipeline import paths, shelf
from aeshield.pipeline.process import die_with_dvc
from aeshield.pipeline.runner import publish, run_pieces, run_ticket


def main(name: str, *words: str) -> None:
    if "DVC_STAGE" in os.environ:
        die_with_dvc()
    gc.set_threshold(100_000)  # the imports make lasting objects, which the collector would search again and again
    sys.path.insert(0, str(paths.OWN.absolute()))
    try:
        _run(name, *words)
        gc.freeze()  # and once more as Python ends
    except (ValueError, FloatingPointError, OSError) as error:
        sys.exit(f"\nError: {error}\n")
    except KeyboardInterrupt:
        sys.exit("\nInterrupted. The next run goes on from here.\n")


def _run(name: str, *words: str) -> None:
    """Each branch imports its own work, since most stages of a rerun have none and should end at once."""
    match name, words:
        case "download", (source,):
            _download(source)
        case (("survey" | "plan"), ()):
            from aeshield.pipeline import tickets

            getattr(tickets, name)()
        case "prepare", (dataset,):
            run_ticket(paths.SURVEY / f"{dataset}.json", "preparing:prepare", dataset)
        case "publish", (dataset, seed):
            publish(dataset, int(seed))
        case "report", ():
            run_ticket(paths.PLAN / "report.json", "reporting:report")
            shelf.clear()
            if not Path(".dvc/tmp/page.html").exists() and "DVC_EXP_BASELINE_REV" not in os.environ:
                _run("page")
        case "page", ():
            from aeshield.pipeline.project.repository import install_page

            install_page(Path())
        case "preset", (preset,):
            from aeshield.pipeline.project.presets import prepare_preset

            prepare_preset(Path.cwd(), preset)
        case _, (dataset, seed, *classifier):
            run_pieces("/".join([name, *classifier]), dataset, int(seed))
        case _:
            raise ValueError(
                f"There is no stage {' '.join([name, *words])}. If aeshield is new, run `aeshield init .`."
            )


def _download(name: str) -> None:
    """Fetch and verify the raw files of a source, if some dataset reads them."""
    from aeshield.datasets.download import download, places_of
    from aeshield.pipeline.params.reading import load_params
    from aeshield.pipeline.tickets import source_of

    params, *_ = load_params(paths.PARAMS).values()
    source, folder = source_of(params, name), paths.RAW / name
    unused = folder / ".unused"
    if not any(Path(entry.path) == folder for entry in params.datasets.values()):
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            unused.touch()  # or DVC would warn of an empty output
        return
    unused.unlink(missing_ok=True)
    print(f"{name}: verified, from {download(source['sha256'], places_of(source), folder)}")
