"""Spreads a run's cases over local GPUs or a Ray cluster."""
