"""Circuits as data, and the executors that run them.

A state is a real tensor (batch, parts, amplitudes). Its parts are the real and, if there is one, the imaginary part.
Wire 0 is the top bit of an amplitude's index, as in PennyLane. An input state may leave out trailing zero amplitudes.
"""
