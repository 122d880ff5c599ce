"""The workers' half of top-k."""
