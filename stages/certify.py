"""Certify a quantum classifier, on the images that the strong suite attacks: here in L2, and in L∞ elsewhere."""

import numpy as np

from aeshield.certificates import certify
from aeshield.studies.informed import score_informed
from aeshield.studies.records import Records
from stages.common.run import Run, run_seeded_stage

_CURVE_POINTS = 61


def main(run: Run, classifier: str) -> None:
    samples = {"l2": run.params.certificates, "linf": run.params.adaptive}
    model = run.load(classifier)
    test = run.split("test", model.image_shape)[: max(sample.n_images for sample in samples.values())]
    records = Records(dataset=run.dataset, seed=run.seed, classifier=classifier)
    in_l2 = run.params.adaptive.model_copy(update=dict(run.params.certificates, attacks={}))
    score_informed(records, "none", model, test, in_l2, norm="l2", seed=run.seed)
    try:
        certificate = certify(model.cpu(), test.images.cpu(), test.labels.cpu())
    except (TypeError, ValueError) as refusal:
        print(f"{classifier} gets no certificate. {refusal}")
        samples = {}
    for norm, sample in samples.items():
        radii = getattr(certificate, norm)[: sample.n_images]
        for eps in np.linspace(0, max(sample.eps), _CURVE_POINTS).round(6).tolist():
            records.add("certified", norm=norm, eps=eps, certified=int((radii > eps).sum()), total=len(radii))
    records.write(run.scores("certified", classifier))


if __name__ == "__main__":
    run_seeded_stage(main)
