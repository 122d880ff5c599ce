"""What workers run of attention."""
