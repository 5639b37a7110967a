"""Attack a trained quantum model under each number of shots and each level of noise."""

from aeshield.studies.hardware import score_under_noise
from aeshield.studies.records import Records
from stages.common.run import Run, run_seeded_stage


def main(run: Run, name: str) -> None:
    sweep, (classifier, defense) = run.params.noise, run.params.systems[name]
    model = run.load(name)
    sample = run.split("test", model.image_shape)[: sweep.n_images]
    records = Records(dataset=run.dataset, seed=run.seed, classifier=classifier, defense=defense)
    score_under_noise(records, model, sample, sweep, seed=run.seed, draws=run.params.adaptive.draws)
    records.write(run.scores("noise", name))


if __name__ == "__main__":
    run_seeded_stage(main)
