"""The worker's half of `torch`."""
