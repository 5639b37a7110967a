"""A typed view of `params.yaml`. The options of a model or an attack are checked by what they build."""

from aeshield.params.reading import describe_faults, load_params, params_for
from aeshield.params.recipes import AttackRecipe, Kind, Labels, Recipe, Training
from aeshield.params.sections import Adaptive, Game, NoiseSweep, Report, Study2
from aeshield.params.trees import overlay, read_yaml
from aeshield.params.whole import STUDY1_DEFENSES, STUDY1_TARGET, Params, file_name

__all__ = [
    "STUDY1_DEFENSES",
    "STUDY1_TARGET",
    "Adaptive",
    "AttackRecipe",
    "Game",
    "Kind",
    "Labels",
    "NoiseSweep",
    "Params",
    "Recipe",
    "Report",
    "Study2",
    "Training",
    "describe_faults",
    "file_name",
    "load_params",
    "overlay",
    "params_for",
    "read_yaml",
]
