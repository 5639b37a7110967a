"""A small dataset, and ways to save it."""

import numpy as np
import torch
from PIL import Image

GREY = np.random.default_rng(0).integers(0, 256, (10, 6, 5), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (10, 6, 5, 3), dtype=np.uint8)
LABELS = np.arange(10) % 2


def save_pictures(folder, pixels=GREY, *, names="01", suffix=".png", convert=Image.fromarray, **options):
    for i, image in enumerate(pixels):
        path = folder / names[i % len(names)] / f"{i}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        convert(image).save(path, **options)
    return folder


def save_table(path, rows, header=None, *, delimiter=",", encoding="utf-8"):
    lines = [delimiter.join(map(str, row)) for row in ([header] if header else []) + list(rows)]
    path.write_text("\n".join(lines) + "\n", encoding=encoding)
    return path


def contents(dataset):
    whole = dataset.train + dataset.validation + dataset.test
    return sorted(zip(whole.images.tolist(), (dataset.classes[label] for label in whole.labels), strict=True))


def expected(pixels=GREY, names="01"):
    images = torch.tensor(pixels[:, None] if pixels.ndim == 3 else pixels.transpose(0, 3, 1, 2)) / 255
    return sorted((image, names[i % len(names)]) for i, image in enumerate(images.tolist()))
