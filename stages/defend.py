"""Put a purifier before a classifier. Each word is `purifier+classifier=whole defense`."""

import re

from aeshield.defenses.defense import Defense
from stages.common.run import Run, run_seeded_stage


def main(run: Run, *sums: str) -> None:
    for word in sums:
        front, classifier, name = re.split("[+=]", word)
        run.save(Defense(front=run.load(front), classifier=run.load(classifier)), name)


if __name__ == "__main__":
    run_seeded_stage(main)
