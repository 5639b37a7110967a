"""Certify a quantum classifier, and attack the same images in L2, so that the two curves enclose the truth."""

import numpy as np

from aeshield.certificates import certify
from aeshield.studies.informed import score_informed
from aeshield.studies.records import Records
from stages.common.run import Run, run_seeded_stage

_CURVE_POINTS = 41


def main(run: Run, classifier: str) -> None:
    settings = run.params.certificates
    model = run.load(classifier)
    sample = run.split("test", model.image_shape)[: settings.n_images]
    records = Records(dataset=run.dataset, seed=run.seed, classifier=classifier)
    score_informed(records, "none", model, sample, settings.eps, norm="l2", seed=run.seed)
    certificate = certify(model, sample.images, sample.labels)
    for norm, radii, largest in (("l2", certificate.l2, max(settings.eps)), ("linf", certificate.linf, 0.1)):
        for eps in np.linspace(0, largest, _CURVE_POINTS).round(6).tolist():
            records.add("certified", norm=norm, eps=eps, certified=int((radii > eps).sum()), total=len(sample))
    records.write(run.scores("certified", classifier))


if __name__ == "__main__":
    run_seeded_stage(main)
