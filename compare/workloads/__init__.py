"""Released import paths. The code is in compare.model."""
