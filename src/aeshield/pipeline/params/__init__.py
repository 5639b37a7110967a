"""A typed view of `params.yaml`. The options of a model or an attack are checked by what they build."""
