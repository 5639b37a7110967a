"""Figures of example images."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from aeshield.report.figures import panels


def draw_examples(examples: pd.DataFrame, title: str) -> Figure:
    """Draw a row of images for each `label`, and a block of rows for each dataset."""
    datasets, labels = list(examples.dataset.unique()), list(examples.label.unique())
    figure, axes = panels(len(labels), len(datasets), title, size=(5.2, 0.62))
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[], frame_on=False)
    for row in examples.itertuples():
        panel, images = axes[labels.index(row.label), datasets.index(row.dataset)], np.array(row.images)
        if row.view == "perturbation":
            limit = np.abs(images).max()
            panel.imshow(np.hstack(list(images)), cmap="RdBu_r", vmin=-limit, vmax=limit)
        else:
            # The QAE's output has unit length, and so no brightness of its own.
            scale = images.max(axis=(1, 2), keepdims=True).clip(1e-6) if row.view.startswith("qae") else 1
            panel.imshow(np.hstack(list(images / scale)), cmap="gray", vmin=0, vmax=1)
    for panel, label in zip(axes[:, 0], labels, strict=True):
        panel.set_ylabel(label, rotation=0, ha="right", va="center")
    for panel, dataset in zip(axes[0], datasets, strict=True):
        panel.set_title(dataset, fontsize=10)
    return figure
