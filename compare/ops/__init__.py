"""Single operations: the skeleton that they share, and a folder for each."""
