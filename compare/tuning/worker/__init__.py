"""What the tuner asks of a worker."""
