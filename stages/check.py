"""Refuse wrong parameters before any training. Its outputs change only with users' own code."""

import shutil

from aeshield.datasets.store import read_classes, read_split
from aeshield.params import STUDY1_TARGET, Params
from aeshield.studies.recipes import check_recipes
from stages.common import own, paths
from stages.common.runner import run_stage

_SAMPLE_SIZE = 8


def main(params: Params) -> None:
    versions = own.versions(params)
    for name in params.datasets:
        sample = read_split(paths.dataset(name), "validation")[:_SAMPLE_SIZE]
        check_recipes(params, name, sample, len(read_classes(paths.dataset(name))))
    own.refuse_strays()
    scored = {STUDY1_TARGET, "substitute", *params.transfer.models, *params.defenses.around}
    for name in sorted(params.networks.keys() - scored):
        print(f"Warning: networks.{name} is trained but never scored. Add it to transfer.models, or move it to models.")
    shutil.rmtree(paths.CHECKED, ignore_errors=True)
    paths.CHECKED.mkdir()
    for key, text in versions.items():
        (paths.CHECKED / key).write_text(text)


if __name__ == "__main__":
    run_stage(main)
