"""Score one model of the transfer experiment on the examples of all."""

from aeshield.studies.adversarial import AdversarialSet
from aeshield.studies.records import Records
from aeshield.studies.transfer import score_transfer
from stages.common.run import Run, run_seeded_stage


def main(run: Run, target: str) -> None:
    settings = run.params.transfer
    model = run.load(target)
    sample = run.split("test", model.image_shape)[: settings.n_images]
    sets = {source: AdversarialSet(*run.read_set("transfer", source)) for source in settings.models}
    records = Records(dataset=run.dataset, seed=run.seed, classifier=target)
    score_transfer(records, model, sample, sets, settings.attack)
    records.write(run.scores("transfer", target))


if __name__ == "__main__":
    run_seeded_stage(main)
