"""Score a classifier's defenses on its stored adversarial sets, whose attacker does not know the defense."""

from aeshield.studies.adversarial import AdversarialSet
from aeshield.studies.blind import score_blind
from aeshield.studies.records import Records
from stages.common.defenses import load_defenses
from stages.common.run import Run, run_seeded_stage


def main(run: Run, classifier: str, *names: str) -> None:
    def read_set(attack: str, source: str) -> AdversarialSet:
        return AdversarialSet(*run.read_set(f"{classifier}/{attack}", source))

    defenses = load_defenses(run, classifier, names)
    clean = run.held_out(classifier, defenses[names[0]].image_shape)
    records = Records(dataset=run.dataset, seed=run.seed, classifier=classifier)
    score_blind(records, run.params, classifier, defenses, clean, read_set, seed=run.seed)
    records.write(run.scores("blind", f"{classifier}_{names[0]}"))


if __name__ == "__main__":
    run_seeded_stage(main)
