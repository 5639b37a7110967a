"""What the stages share: the folder layout, and how a stage starts, loads, trains and ends."""
