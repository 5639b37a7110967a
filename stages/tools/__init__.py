"""Commands around the pipeline, which `make` calls."""
