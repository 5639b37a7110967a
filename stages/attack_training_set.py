"""Find the target's FGSM signs on the training images, from which the DAE and the retrained networks learn."""

from aeshield.studies.adversarial import make_signs
from stages.common.run import Run, run_seeded_stage


def main(run: Run) -> None:
    model = run.load("mlp")
    signs = make_signs(model, run.split("train", model.image_shape), run.params.study1.noise.labels)
    run.write_set("train", "mlp", signs, {})


if __name__ == "__main__":
    run_seeded_stage(main)
