"""Pure functions from records to conclusions."""
