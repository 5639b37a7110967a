"""The executor in plain torch: any device, float32 or float64, with adjoint gradients."""
