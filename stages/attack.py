"""Make one attack's adversarial set for a classifier, from each source model's gradient."""

from aeshield.studies.adversarial import make_set
from stages.common.run import Run, run_seeded_stage


def main(run: Run, attack: str, classifier: str, *other_sources: str) -> None:
    recipe = run.params.attacks_on(classifier)[attack]
    sources = {name: run.load(name) for name in (classifier, *other_sources)}
    clean = run.held_out(classifier, sources[classifier].image_shape)
    sets = {name: make_set(model, clean, attack, recipe, seed=run.seed) for name, model in sources.items()}
    run.write_sets(classifier, attack, sets)


if __name__ == "__main__":
    run_seeded_stage(main)
