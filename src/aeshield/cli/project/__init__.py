"""Only what projects of the first form import."""
