"""Fetch and verify a dataset's raw files."""

from aeshield.datasets.download import download, has_files
from aeshield.params import Params
from stages.common import paths
from stages.common.runner import run_stage


def main(params: Params, dataset: str) -> None:
    source = params.sources[params.datasets[dataset].source]
    twins = [("folder", str(folder)) for folder in sorted(paths.RAW.glob("*")) if has_files(folder, source.sha256)]
    places = [place for entry in source.places for place in entry.items()]
    print(f"{dataset}: verified, from {download(source.sha256, [*twins, *places], paths.RAW / dataset)}")


if __name__ == "__main__":
    run_stage(main)
