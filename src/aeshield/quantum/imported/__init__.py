"""Circuits that users wrote elsewhere, as data: `pennylane/compiler.py` makes them, and here they are run and saved."""
