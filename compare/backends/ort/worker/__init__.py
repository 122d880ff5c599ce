"""The worker's half of `ort`."""
