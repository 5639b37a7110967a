"""Set the reject threshold of `qae_plus` on the clean validation images."""

from aeshield.defenses.reject import Reject, measure, published_threshold, threshold_for_rate
from stages.common.run import Run, run_seeded_stage


def main(run: Run, classifier: str) -> None:
    rule = run.params.study2.reject
    defense = run.load(f"{classifier}_qae")
    validation = run.split("validation", defense.image_shape)
    clean = measure(defense, validation.images)
    if rule.clean_rejection_rate is None:
        threshold = published_threshold(
            clean, validation.labels, percentile=rule.percentile, delta=rule.delta, gamma=rule.gamma
        )
    else:
        threshold = threshold_for_rate(clean, rule.clean_rejection_rate)
    run.save(Reject(defense=defense, threshold=threshold), f"{classifier}_qae_plus")
    rejected = (clean.confidence < threshold).sum()
    print(f"The threshold {threshold:.4f} rejects {rejected} of {len(validation)} clean validation images.")


if __name__ == "__main__":
    run_seeded_stage(main)
