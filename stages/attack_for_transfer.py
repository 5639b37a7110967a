"""Make the examples that one model of the transfer experiment sends to all."""

from aeshield.studies.adversarial import make_set
from stages.common.run import Run, run_seeded_stage


def main(run: Run, source: str) -> None:
    settings = run.params.transfer
    model = run.load(source)
    sample = run.split("test", model.image_shape)[: settings.n_images]
    run.write_set("transfer", source, *make_set(model, sample, "transfer", settings.attack, seed=run.seed))


if __name__ == "__main__":
    run_seeded_stage(main)
