"""Callables from images in [0, 1] to logits."""
