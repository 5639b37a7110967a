"""Let the attacker and the defender of `dae_hidden` adapt to each other, and score all against all."""

from aeshield.studies.game import play
from aeshield.studies.records import Records
from stages.common.run import Run, run_seeded_stage


def main(run: Run) -> None:
    game = run.params.game
    target, defense = run.load("mlp"), run.load("mlp_dae_hidden")
    train, test = (run.split(name, target.image_shape) for name in ("train", "test"))
    records = Records(dataset=run.dataset, seed=run.seed, classifier="mlp")
    for turn, defender in enumerate(play(records, target, defense, train, test[: game.n_images], game, seed=run.seed)):
        run.save(defender, f"game/defender{turn}")
    records.write(run.scores("game", "mlp_dae_hidden"))


if __name__ == "__main__":
    run_seeded_stage(main)
