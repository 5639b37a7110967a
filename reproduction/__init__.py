"""Set the paper preset's results beside the published ones, in `docs/reproduction.md`."""
