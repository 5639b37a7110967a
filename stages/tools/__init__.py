"""Commands around the pipeline, which `make` and `.aeshield/dvc.yaml` call."""
