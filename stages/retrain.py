"""Train the target and the substitute further, each on clean images and its own attacked ones."""

from functools import partial

from aeshield.studies.noise import noisy_training_set
from stages.common.run import Run, run_seeded_stage
from stages.common.training import train_from


def main(run: Run) -> None:
    study = run.params.study1
    for name in ("mlp", "substitute"):
        model = run.load(name)
        clean = run.split("train", model.image_shape)
        inputs = noisy_training_set(clean.images, run.read_set("train", name), study.noise.eps)
        thaw = partial(model.requires_grad_, True)
        run.save(
            train_from(thaw, run, f"{name}_retrain", study.retrain, inputs, clean.labels.repeat(2)), f"{name}_retrain"
        )


if __name__ == "__main__":
    run_seeded_stage(main)
