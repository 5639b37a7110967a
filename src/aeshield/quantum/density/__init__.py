"""The executor for circuits with channels: density matrices, in plain torch."""
