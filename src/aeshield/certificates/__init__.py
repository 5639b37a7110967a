"""Proofs. `certify` reads a model (`reading.py`), and bounds it as a circuit or as a network."""
