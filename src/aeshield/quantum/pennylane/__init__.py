"""All that touches PennyLane: its devices as an executor, conversion from a `TorchLayer`, and export."""
