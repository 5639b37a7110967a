"""Train a classifier on an autoencoder's codes of clean images, and save the two as a defense of `mlp`."""

import torch

from aeshield.defenses.defense import Defense
from aeshield.defenses.encoder import Encoder
from stages.common.run import Run, run_seeded_stage
from stages.common.training import train


def main(run: Run, autoencoder: str, defense: str) -> None:
    encoder = Encoder(autoencoder=run.load(autoencoder))
    clean = run.split("train", encoder.image_shape)
    codes = torch.cat([encoder(batch) for batch in clean.images.split(10_000)])
    classifier = train(run, f"mlp_{defense}", run.params.study1.code_classifier, codes, clean.labels)
    run.save(Defense(front=encoder, classifier=classifier), f"mlp_{defense}")


if __name__ == "__main__":
    run_seeded_stage(main)
