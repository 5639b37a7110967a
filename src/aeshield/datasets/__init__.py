"""Labelled images: fetching them, reading them, and the splits that a run uses."""
