"""Front ends, and their compositions with a classifier."""
