"""The parts of `benchmarks/simulator.py`: what is measured, how each simulator is set up, and how results are shown."""
