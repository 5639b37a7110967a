"""The DVC pipeline: from `params.yaml` to pieces of work, and the stages that run them, which start in `entry`."""
