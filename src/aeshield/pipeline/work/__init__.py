"""What the pieces do. Each function takes a `Bench` and the piece's settings, and imports only what it needs."""
