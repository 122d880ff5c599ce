"""The commands: read flags, call in, set the exit status."""
