"""Make one attack's adversarial set for a classifier, from each source model's gradient."""

from aeshield.studies.adversarial import make_set
from stages.common.run import Run, run_seeded_stage


def main(run: Run, attack: str, classifier: str, *other_sources: str) -> None:
    recipe = run.params.attacks_on(classifier)[attack]
    for source in (classifier, *other_sources):
        model = run.load(source)
        clean = run.held_out(classifier, model.image_shape)
        run.write_set(f"{classifier}/{attack}", source, *make_set(model, clean, attack, recipe, seed=run.seed))


if __name__ == "__main__":
    run_seeded_stage(main)
