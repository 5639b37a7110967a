"""Front ends, and their compositions with a classifier. A file's name is its `kind` in `params.yaml`."""
