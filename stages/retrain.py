"""Train the target and the substitute further, on the DAE's inputs with their true labels."""

from functools import partial

from aeshield.studies.signs import noisy_training_set
from stages.common.run import Run, run_seeded_stage
from stages.common.training import train_from


def main(run: Run) -> None:
    study = run.params.study1
    models = {f"{name}_retrain": run.load(name) for name in ("mlp", "substitute")}
    clean = run.split("train", models["mlp_retrain"].image_shape)
    signs, _ = run.read_set("train", "mlp")
    inputs = noisy_training_set(clean.images, signs, study.noise.eps)
    for name, model in models.items():
        thaw = partial(model.requires_grad_, True)
        run.save(train_from(thaw, run, name, study.retrain, inputs, clean.labels.repeat(2)), name)


if __name__ == "__main__":
    run_seeded_stage(main)
