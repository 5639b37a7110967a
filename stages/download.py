"""Fetch and verify the raw files of a source, if some dataset reads them."""

from pathlib import Path

from aeshield.datasets.download import download
from aeshield.params import Params
from stages.common import paths
from stages.common.runner import run_stage


def main(params: Params, name: str) -> None:
    source, folder = params.sources[name], paths.RAW / name
    unused = folder / ".unused"
    if not any(Path(entry.path) == folder for entry in params.datasets.values()):
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            unused.touch()  # or DVC would warn of an empty output
        return
    unused.unlink(missing_ok=True)
    places = [place for entry in source.places for place in entry.items()]
    print(f"{name}: verified, from {download(source.sha256, places, folder)}")


if __name__ == "__main__":
    run_stage(main)
