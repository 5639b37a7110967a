"""Find the FGSM signs of the training images, from which the DAE and the retrained networks learn."""

from aeshield.studies.adversarial import make_signs
from stages.common.run import Run, run_seeded_stage


def main(run: Run) -> None:
    for name in ("mlp", "substitute"):
        model = run.load(name)
        signs = make_signs(model, run.split("train", model.image_shape), run.params.study1.noise.labels)
        run.write_set("train", name, signs)


if __name__ == "__main__":
    run_seeded_stage(main)
