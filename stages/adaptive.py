"""Attack each whole defense with the strong suite, on a sample of the test images."""

from tqdm import tqdm

from aeshield.studies.informed import score_informed
from aeshield.studies.records import Records
from stages.common.defenses import load_defenses
from stages.common.run import Run, run_seeded_stage


def main(run: Run, classifier: str, *names: str) -> None:
    defenses = load_defenses(run, classifier, names)
    test = run.split("test", defenses[names[0]].image_shape)
    records = Records(dataset=run.dataset, seed=run.seed, classifier=classifier)
    for name, model in tqdm(defenses.items(), desc="strong suite", unit="defense"):
        score_informed(records, name, model, test, run.params.adaptive, seed=run.seed)
    records.write(run.scores("adaptive", f"{classifier}_{names[0]}"))


if __name__ == "__main__":
    run_seeded_stage(main)
