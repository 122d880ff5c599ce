"""The side of a race that imports PyTorch."""
