"""Find the defenses that a scoring stage is asked for."""

from collections.abc import Sequence

from aeshield.core.model import Model
from aeshield.core.seeds import seeded
from aeshield.defenses.defense import Defense
from aeshield.studies.building import make_model
from stages.common.run import Run


def load_defenses(run: Run, classifier: str, names: Sequence[str]) -> dict[str, Model]:
    """Load each `<classifier>_<name>`. The name `none` is the classifier alone, and `controls` all the controls."""
    defenses: dict[str, Model] = {}
    for name in names:
        if name == "controls":
            defenses |= _controls(run, run.load(classifier))
        else:
            defenses[name] = run.load(classifier if name == "none" else f"{classifier}_{name}")
    return defenses


def _controls(run: Run, classifier: Model) -> dict[str, Model]:
    controls: dict[str, Model] = {}
    for name, recipe in run.params.study2.controls.items():
        with seeded(run.seed, name):
            front = make_model(recipe, classifier.image_shape, None, version=run.version(recipe))
        controls[name] = Defense(front=front, classifier=classifier).to(run.device).eval().requires_grad_(False)
    return controls
