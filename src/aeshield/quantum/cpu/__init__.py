"""The executor on our own compiled kernels: float32, with adjoint gradients. `run` is the way in."""
