"""What the workers of all ops share."""
