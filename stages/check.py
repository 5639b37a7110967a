"""Refuse wrong parameters before any work. The output never changes, so this stage makes no other stale."""

from aeshield.params import Params
from aeshield.studies.recipes import check_recipes
from stages.common import paths
from stages.common.runner import run_stage


def main(params: Params) -> None:
    check_recipes(params)
    paths.CHECKED.parent.mkdir(exist_ok=True)
    paths.CHECKED.write_text("params.yaml is valid\n")


if __name__ == "__main__":
    run_stage(main)
