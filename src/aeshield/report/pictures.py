"""Figures of example images."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from aeshield.report.figures import names_as_text, panels


@names_as_text
def draw_examples(examples: pd.DataFrame, title: str) -> Figure:
    """Draw a row of images for each `label`, and a block of rows for each dataset.

    A row's `images` are (count, height, width) or (count, height, width, channels).
    """
    datasets, labels = list(examples.dataset.unique()), list(examples.label.unique())
    figure, axes = panels(len(labels), len(datasets), title, size=(5.2, 0.62))
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[], frame_on=False)
    for row in examples.itertuples():
        panel, images = axes[labels.index(row.label), datasets.index(row.dataset)], _grey_or_rgb(row.images)
        if row.view == "perturbation":
            limit = np.abs(images).max().clip(1e-6)
            panel.imshow(np.hstack(list(0.5 + images / limit / 2)), cmap="RdBu_r", vmin=0, vmax=1)
        else:
            panel.imshow(np.hstack(list(images)).clip(0, 1), cmap="gray", vmin=0, vmax=1)
    for panel, label in zip(axes[:, 0], labels, strict=True):
        panel.set_ylabel(label, rotation=0, ha="right", va="center")
    for panel, dataset in zip(axes[0], datasets, strict=True):
        panel.set_title(dataset, fontsize=10)
    return figure


def _grey_or_rgb(images: list) -> np.ndarray:
    """Return (count, height, width, 1 or 3). Any other number of channels is averaged."""
    planes = np.array(images, dtype=float)
    planes = planes.reshape(*planes.shape[:3], -1)
    return planes if planes.shape[3] == 3 else planes.mean(axis=3, keepdims=True)
