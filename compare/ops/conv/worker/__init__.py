"""What workers run of a convolution."""
