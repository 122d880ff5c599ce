"""What `doctor` asks of a worker."""
