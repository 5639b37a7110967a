"""Score a model that neither study attacks blindly: clean on all test images, and under the strong suite."""

from aeshield.studies.informed import score_informed, score_unattacked
from aeshield.studies.records import Records
from stages.common.run import Run, run_seeded_stage


def main(run: Run, name: str) -> None:
    classifier, defense = run.params.systems[name]
    model = run.load(name)
    test = run.split("test", model.image_shape)
    records = Records(dataset=run.dataset, seed=run.seed, classifier=classifier)
    score_unattacked(records, defense, model, test)
    score_informed(records, defense, model, test, run.params.adaptive, seed=run.seed)
    records.write(run.scores("alone", name))


if __name__ == "__main__":
    run_seeded_stage(main)
