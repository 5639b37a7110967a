"""Callables from images in [0, 1] to logits. A file's name is its `kind` in `params.yaml`."""
