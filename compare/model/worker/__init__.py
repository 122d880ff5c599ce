"""Long work on a model, which runs in a helper process."""
